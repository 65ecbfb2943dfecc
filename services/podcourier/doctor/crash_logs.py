"""`doctor`'s check of `--crash-logs`. It reads some containers' logs as the agent would, and shows none."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta

from podcourier.doctor.findings import Finding
from podcourier.edge.crash_logs.site_output import NO_READER, read_output
from podcourier.edge.pods.runtime.model import State
from podcourier.edge.pods.seen_pod import SeenPod
from podcourier.edge.sources.finding.specs import open_source
from podcourier.edge.sources.output.reader import OutputReader, Run
from podcourier.edge.sources.settings import SourceSettings
from podcourier.edge.sources.source import SourceError
from podcourier_schemas.columns import init_and_app_statuses

_CHECK = "crash logs"
_MOST_TRIED = 20


def _instances(pod: SeenPod) -> dict[str, str]:
    """The id of each container that has run, by its name."""
    if pod.runtime:
        newest = filter(None, map(pod.runtime.find, pod.runtime.names()))
        return {each.name: each.id for each in newest if each.state is not State.CREATED}
    statuses = init_and_app_statuses(pod.status or {})
    return {each.get("name") or "": each["containerID"] for each in statuses if each.get("containerID")}


def _verdict(readers: dict[Run, list[tuple[str, OutputReader]]], timeout: float) -> Finding:
    tried, failures = 0, []
    give_up_at = time.monotonic() + timeout
    for run in list(readers)[:_MOST_TRIED]:
        tried += 1
        try:
            read_output(readers[run], run, time.monotonic() + timeout)
        except SourceError as error:
            failures.append(f"{run.namespace}/{run.pod}: {error}.")
        if time.monotonic() > give_up_at:
            break
    if not tried:
        return Finding(_CHECK, "warning", "No container has run here, so no log could be tried.")
    detail = f"Logs that can be read: {tried - len(failures)} of the {tried} tried."
    if not failures:
        return Finding(_CHECK, "ok", detail)
    return Finding(_CHECK, "failed" if len(failures) == tried else "warning", f"{detail} {failures[0]}")


def check_crash_logs(settings: SourceSettings) -> Iterator[Finding]:
    """It says nothing of a source that fails, which has a finding of its own."""
    # No run can have ended later, even by another machine's clock.
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    readers: dict[Run, list[tuple[str, OutputReader]]] = defaultdict(list)
    with ExitStack() as cleanup, suppress(SourceError):
        sources = [open_source(spec, settings) for spec in settings.specs]
        with_logs = [(source, reader) for source in sources if (reader := source.output_reader())]
        for source, reader in with_logs:
            cleanup.callback(source.close)
            cleanup.callback(reader.close)
            for pod in source.read().pods.values():
                for name, instance in _instances(pod).items():
                    run = Run(pod.namespace, pod.name, name, instance, tomorrow, tomorrow)
                    readers[run].append((source.kind, reader))
        if with_logs:
            yield _verdict(readers, settings.timeout)
        else:
            yield Finding(_CHECK, "warning", f"No crash will have a log: {NO_READER}.")
