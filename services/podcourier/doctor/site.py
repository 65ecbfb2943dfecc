"""`doctor`'s checks of an edge's machine: its sources and its state folder."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from podcourier.doctor.crash_logs import check_crash_logs
from podcourier.doctor.findings import Finding
from podcourier.edge.collector import Collector
from podcourier.edge.overview import read_health
from podcourier.edge.sources.finding.discovery import discover
from podcourier.edge.sources.finding.specs import open_source
from podcourier.edge.sources.settings import SourceSettings
from podcourier.edge.state.database import STATE_FILE, check_file, read_state
from podcourier.edge.state.errors import StateDamaged
from podcourier.edge.state.outbox import read_pods
from podcourier.errors import PodcourierError
from podcourier_schemas.limits import MIB

_SPARE_DISK = 36 * MIB  # Beside the outbox, for the pods' records and SQLite's log.


def check_sources(settings: SourceSettings) -> Iterator[Finding]:
    try:
        specs = tuple(settings.specs or discover(settings))
        for spec in specs:
            yield _check_source(replace(settings, specs=(spec,), crash_logs=False))
        if settings.crash_logs:
            yield from check_crash_logs(replace(settings, specs=specs))
    except PodcourierError as error:
        yield Finding("source", "failed", str(error))


def _check_source(settings: SourceSettings) -> Finding:
    try:
        with closing(open_source(settings.specs[0], settings)) as source:
            label = source.label  # Unlike the URL, the label has no password.
        snapshot = Collector(settings).read_once()
    except PodcourierError as error:
        return Finding("source", "failed", str(error))
    if problem := snapshot.any_error:
        return Finding("source", "failed", problem)
    return Finding("source", "ok", f"{label} can be read; pods: {len(snapshot.records)}.")


def check_state(state_dir: Path, outbox_limit: int = 64 * MIB) -> Iterator[Finding]:
    yield _check_disk(state_dir, outbox_limit)
    if os.path.exists(state_dir / STATE_FILE):
        yield _check_outbox(state_dir)


def _check_disk(state_dir: Path, outbox_limit: int) -> Finding:
    """If the folder is missing, check its nearest existing parent: the agent will create it there."""
    nearest = next(path for path in (state_dir, *state_dir.absolute().parents) if os.path.lexists(path))
    try:
        with tempfile.TemporaryFile(dir=nearest, buffering=0) as probe:
            probe.write(b"\0")
        free = shutil.disk_usage(nearest).free
    except OSError as error:
        cure = "Run as the agent's user, free some space, or give another --state-dir."
        return Finding("state folder", "failed", f"Cannot write in {nearest}: {error.strerror}. {cure}")
    room = f"{state_dir} can be written, with {free // MIB:,} MiB free."
    if free < outbox_limit + _SPARE_DISK:
        return Finding("state folder", "warning", f"{room} Free more, or keep --outbox-limit below that.")
    return Finding("state folder", "ok", room)


def _check_outbox(state_dir: Path) -> Finding:
    try:
        check_file(state_dir / STATE_FILE)
        with read_state(state_dir) as connection:
            health = read_health(state_dir, connection, len(read_pods(connection)))
    except StateDamaged as error:
        cure = "Restart the agent: it sets the file aside and starts a new one."
        return Finding("outbox", "failed", f"{state_dir / STATE_FILE} is damaged ({error}). {cure}")
    except PodcourierError as error:
        return Finding("outbox", "failed", str(error))
    agent = "An agent runs here" if health.running else "No agent runs here now"
    detail = f"{agent}; undelivered records: {health.backlog}."
    # The agent may lack what this command has: its unit's sandbox takes root's capabilities away.
    if health.running and (fault := health.source_error or health.disk_error or health.stuck_error):
        return Finding("outbox", "warning", f"{detail} It reports: {fault}")
    if health.dropped:
        cure = "To keep the history of longer outages, raise --outbox-limit."
        return Finding("outbox", "warning", f"{detail} Changes dropped so far: {health.dropped}. {cure}")
    return Finding("outbox", "ok", detail)
