"""Starts the cloud's parts: ingest, the web server, and the jobs that read the store."""

import logging
import threading
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from podcourier.cloud.assess.incidents.job import keep_tracking
from podcourier.cloud.assess.incidents.members import Members
from podcourier.cloud.assess.job import keep_assessing
from podcourier.cloud.assess.rules import RulesFile
from podcourier.cloud.feed import Feed
from podcourier.cloud.forward.settings import ForwardSettings
from podcourier.cloud.ingest.listening_lease import ListeningLease
from podcourier.cloud.ingest.nodes.history_budget import DEFAULT_HISTORY_BUDGET
from podcourier.cloud.ingest.receiving.consumer import Consumer
from podcourier.cloud.ingest.receiving.peers import watch_peers
from podcourier.cloud.ingest.store_check import keep_checking
from podcourier.cloud.notify.destinations import receiver_of
from podcourier.cloud.notify.notifier import Notifier
from podcourier.cloud.notify.ping import Ping
from podcourier.cloud.notify.settings import NotifySettings
from podcourier.cloud.notify.store_failure.alarm import StoreAlarm
from podcourier.cloud.notify.store_failure.election import Election
from podcourier.cloud.notify.store_failure.retained import RetainedNotice
from podcourier.cloud.process.certificates import CertificateWatch
from podcourier.cloud.process.stats import Stats
from podcourier.cloud.process.supervisor import Supervisor, Work, while_leading
from podcourier.cloud.serve_logs.settings import LogServerSettings
from podcourier.cloud.store.changes import Changes
from podcourier.cloud.store.database import Database, prepare
from podcourier.cloud.store.errors import StoreLocked, StoreUnavailable
from podcourier.cloud.store.retention import keep_pruning
from podcourier.cloud.store.schema import tables
from podcourier.cloud.store.schema.version import weaknesses
from podcourier.cloud.store.watch import poll, watch_store
from podcourier.cloud.web.settings import WebSettings
from podcourier.errors import UsageError
from podcourier.link.broker import Broker
from podcourier.logs import FaultLog
from podcourier.tasks import run_unless_stopped

log = logging.getLogger(__name__)

_WAIT_FOR_POSTGRES_S = 5.0
_SIGNAL_CHECK_S = 0.5


@dataclass(frozen=True)
class CloudSettings:
    broker: Broker
    db: str | None
    group: str | None = None
    feed: bool = True
    keep_history: float = 30 * 86_400
    history_budget: int = DEFAULT_HISTORY_BUDGET
    keep_incidents: float = 400 * 86_400
    rules: Path | None = None
    alert_after: float = 120
    notify: NotifySettings = field(default_factory=NotifySettings)
    forwarding: ForwardSettings | None = None
    serve_logs: LogServerSettings | None = None
    web: WebSettings | None = None


def _open(settings: CloudSettings, database: Database, changes: Changes) -> None:
    prepare(database)
    with database.writing() as connection:
        if not (settings.forwarding or settings.group):
            connection.execute(tables.settings.delete().where(tables.settings.c.name == "forwarding"))
        warnings = weaknesses(connection)
    poll(database, changes)
    for warning in warnings:
        log.warning("%s", warning)


def _open_with_retries(settings: CloudSettings, database: Database, changes: Changes) -> None:
    """Postgres may be starting at the same time as we are. A longer failure more likely means a wrong --db."""
    deadline = time.monotonic() + (0 if database.is_sqlite else _WAIT_FOR_POSTGRES_S)
    waiting = FaultLog(log)
    while True:
        try:
            return _open(settings, database, changes)
        except StoreLocked as error:  # Another process may be migrating the store, which can take long.
            waiting.report(f"The cloud waits to start. {error}")
        except StoreUnavailable:
            if time.monotonic() >= deadline:
                raise
        time.sleep(0.5)


def _leader_jobs(
    settings: CloudSettings, database: Database, rules_file: RulesFile, changes: Changes, stats: Stats
) -> dict[str, Work]:
    jobs: dict[str, Work] = {
        "retention": partial(keep_pruning, database, settings.keep_history, settings.keep_incidents),
        "assessor": partial(keep_assessing, database, rules_file, changes, stats, bool(settings.group)),
    }
    if settings.feed:
        jobs["feed"] = Feed(settings.broker, database, changes, stats).run
    if settings.forwarding:
        from podcourier.cloud.forward.forwarder import Forwarder

        jobs["forwarder"] = Forwarder(settings.forwarding, database, changes, stats).run
    return jobs


def run_cloud(settings: CloudSettings, stop: threading.Event) -> None:
    """Blocks until `stop` is set. An error at start-up is raised; a later one is retried."""
    settings.broker.tls()  # These two raise at once if a credentials file is unusable.
    settings.broker.password()
    rules_file = RulesFile(settings.rules, receiver_of)
    changes, stats = Changes(), Stats()
    with ExitStack() as running:
        database = running.enter_context(closing(Database(settings.db, needs_sessions=True)))
        if settings.group and database.is_sqlite:
            raise UsageError(
                "--group shares one store between processes, which needs Postgres. Give --db postgres://…"
            )
        jobs = _leader_jobs(settings, database, rules_file, changes, stats)
        election = Election(settings.broker, settings.group) if settings.group else None
        retained = RetainedNotice(settings.broker, str(database))
        alarm = StoreAlarm(database, settings.alert_after, settings.notify.dashboard_url, election, retained)
        notifier = Notifier(
            settings.notify, lambda: rules_file.rules.notify, settings.alert_after, database, stats, alarm
        )
        jobs["notifier"] = notifier.lead
        members = Members(database, stats) if settings.group else None
        jobs["incidents"] = partial(keep_tracking, database, settings.alert_after, changes, stats, members)
        ping_url = settings.notify.ping_url
        ping = Ping(ping_url, settings.alert_after, stats, notifier.destinations) if ping_url else None
        if not run_unless_stopped(stop, partial(_open_with_retries, settings, database, changes)):
            return
        consumer = Consumer(
            settings.broker, database, settings.group, changes, stats, settings.history_budget
        )
        if settings.serve_logs:
            from podcourier.cloud.serve_logs.server import serving_logs

            running.enter_context(serving_logs(settings.serve_logs, settings.db, settings.forwarding))
        if settings.web:
            from podcourier.cloud.web.server import serving

            running.enter_context(serving(settings.web, settings.db, stats))
        supervisor = running.enter_context(Supervisor(stop, stats.watchdog))
        supervisor.start("consumer", consumer.run)
        supervisor.start("store check", partial(keep_checking, database, consumer.store_health))
        lease = ListeningLease(database, stats, consumer.working_at, bool(settings.group))
        supervisor.start("lease", lease.run)
        if settings.group:
            supervisor.start("peers", partial(watch_peers, database, consumer.peers))
        supervisor.start(
            "watch", partial(watch_store, database, changes, bool(settings.group), stats.problems)
        )
        if settings.broker.uses_tls:
            supervisor.start(
                "certificates", CertificateWatch(settings.broker, settings.alert_after, stats).run
            )
        if settings.rules:
            supervisor.start("rules", partial(rules_file.run, stats))
        supervisor.start("notifications", notifier.run)
        supervisor.start("retained notice", partial(retained.run, lambda: bool(notifier.destinations())))
        if election:
            supervisor.start("election", election.run)
        if members:
            supervisor.start("problems", members.keep_sharing)
        if ping:
            supervisor.start("ping", ping.run)
        for job, work in jobs.items():
            supervisor.start(f"{job} lock", while_leading(database, job, work, stats))
        # A signal that another thread receives is handled only once this one wakes.
        while not stop.wait(_SIGNAL_CHECK_S):
            pass
