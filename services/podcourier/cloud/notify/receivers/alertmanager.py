"""Alerts to Alertmanager's API, one for each incident and for each other crash of a returning site.

Alertmanager knows an alert by its labels, keeps none over a restart, and resolves one at its `endsAt`. So an open
incident is sent again and again, with an `endsAt` that stays ahead. It tells nobody of an alert that arrives resolved.
So what was over before Alertmanager heard of it is sent as firing, for long enough to be told, and then resolves by
itself. That is what happened while a site was offline, or while Alertmanager was down.
"""

import json
import re
from datetime import UTC, datetime, timedelta
from typing import Any

from podcourier.cloud.notify.message import Attempt, Incident, Message
from podcourier.cloud.notify.receivers.http import Endpoint
from podcourier.cloud.notify.text import drafts, with_crashes
from podcourier.cloud.notify.text.escaping import escaped, one_line
from podcourier.cloud.notify.text.wording import time_of
from podcourier.cloud.process.stats import is_warning
from podcourier.errors import UsageError
from podcourier_schemas.limits import NAME_LENGTH
from podcourier_schemas.times import format_precise_time

_API = "/api/v2/alerts"
_OPEN_FOR = timedelta(minutes=15)  # A restart of the cloud must not resolve its alerts.
_TOLD_WITHIN = timedelta(minutes=6)  # Above Alertmanager's default group_interval.
_OWN_LABELS = {
    "alertname",
    "severity",
    "kind",
    "node",
    "namespace",
    "workload",
    "container",
    "incident",
    "offline",
}
_PLAIN_NAME = re.compile(r"[\w.: -]+")


def _label_name(key: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_]", "_", key)
    return f"site_{name}" if name in _OWN_LABELS or name[0].isdigit() else name


def _label_value(name: str | None) -> str | None:
    """Routes match a name exactly, but templates print labels, so a name with markup is escaped."""
    return name if not name or _PLAIN_NAME.fullmatch(name) else escaped(one_line(name, NAME_LENGTH))


def _labels(incident: Incident) -> dict[str, str]:
    kind = incident["kind"]
    name, severity = kind.title().replace("-", ""), "warning"
    if kind == "cloud":
        is_ending = is_warning(incident["workload"])
        name, severity = ("CertificateEnding", "warning") if is_ending else ("CloudFailing", "critical")
    labels = {_label_name(key): value for key, value in sorted((incident["labels"] or {}).items())} | {
        "alertname": f"Podcourier{name}",
        "severity": severity,
        "kind": kind,
        "node": incident["node"],
        "namespace": _label_value(incident["namespace"]),
        "workload": _label_value(incident["workload"]),
        "container": _label_value(incident.get("container")),
        # A failure of the store is told before it has a row, and must be the same alert afterwards.
        "incident": None if kind == "cloud" else incident["id"],
        "offline": "true" if incident["offline"] else None,
    }
    return {name: str(value) for name, value in labels.items() if value}


def _annotations(message: Message, now: datetime) -> dict[str, str]:
    text = next(drafts(message, now))
    return {"summary": text.title, "description": "\n".join(text.lines)}


def _ends_at(incident: Incident, now: datetime, inhibited_sites: set[str]) -> datetime:
    if not incident["ended_at"]:
        return now + _OPEN_FOR
    if not (incident["offline"] or incident.get("late")):
        return time_of(incident, "ended_at")
    must_wait = incident["node"] in inhibited_sites and incident["kind"] != "node-offline"
    return now + _TOLD_WITHIN * (2 if must_wait else 1)


def _alerts(message: Message, now: datetime) -> list[dict[str, Any]]:
    told = with_crashes(message.incidents)
    # While a site's late outage fires, it may inhibit the site's other alerts.
    inhibited_sites = {each["node"] for each in told if each["kind"] == "node-offline" and each.get("late")}
    return [_alert(message, each, now, _ends_at(each, now, inhibited_sites)) for each in told]


def _alert(message: Message, incident: Incident, now: datetime, ends_at: datetime) -> dict[str, Any]:
    starts_at = min(time_of(incident, "started_at"), ends_at)  # It refuses the whole request otherwise.
    return {
        "labels": _labels(incident),
        "annotations": _annotations(Message(message.id, message.timestamp, [incident]), now),
        "startsAt": format_precise_time(starts_at),
        "endsAt": format_precise_time(ends_at),
    } | ({"generatorURL": incident["url"]} if incident["url"] else {})


def _test_alert(message: Message, now: datetime) -> dict[str, Any]:
    return {
        "labels": {"alertname": "PodcourierTest", "severity": "info"},
        "annotations": _annotations(message, now),
        "startsAt": format_precise_time(now),
        "endsAt": format_precise_time(now + _TOLD_WITHIN),
    }


class Alertmanager:
    repeat_s: float | None = 30.0

    def __init__(self, url: str, mark: str) -> None:
        if not url.lower().startswith(("http://", "https://")):
            raise UsageError("Alertmanager's URL must start alertmanager+http://… or alertmanager+https://…")
        self.name = f"Alertmanager {mark}"
        address, separator, query = url.partition("#")[0].partition("?")  # A browser shows …/#/alerts.
        self.endpoint = Endpoint(re.sub(r"(/api/v2(/alerts)?)?/*$", "", address) + _API + separator + query)

    def send(self, message: Message) -> Attempt:
        now = datetime.now(UTC)
        alerts = [_test_alert(message, now)] if message.occasion == "test" else _alerts(message, now)
        return self.endpoint.request("POST", json.dumps(alerts).encode())
