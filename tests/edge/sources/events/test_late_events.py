"""An agent that lags behind its engine inspects a later run than its events describe. It must skip no exit."""

import contextlib
import json
import threading
import time

import pytest

from podcourier.edge.pods.runtime.model import State
from podcourier.edge.sources.finding.specs import open_source
from podcourier.edge.sources.settings import SourceSettings
from podcourier.edge.sources.source import SourceError
from podcourier_schemas.health.exits import STOPPED_ON_REQUEST
from tests.edge.sources.runtimes import RecordedEngine
from tests.edge.sources.samples import read, web_server
from tests.support.programs import wait_until

LAST_RUN = {"StartedAt": "2033-05-18T03:34:00Z", "FinishedAt": "2033-05-18T03:34:05Z", "ExitCode": 4}


def three_runs(container_id):
    """They end with the codes 2, 3 and 4. The third is LAST_RUN."""

    def event(action, second, **attributes):
        actor = {"ID": container_id, "Attributes": attributes}
        return json.dumps({"Action": action, "timeNano": (2 * 10**9 + second) * 10**9, "Actor": actor}) + "\n"

    return "".join(
        event("start", 10 * code) + event("die", 10 * code + 5, exitCode=str(code)) for code in (2, 3, 4)
    ).encode()


@pytest.mark.parametrize("is_new", [False, True], ids=["known", "new"])
@pytest.mark.parametrize("lists_first", [False, True], ids=["events first", "a list first"])
def test_each_exit_is_seen_though_the_engine_is_inspected_only_after_the_last(
    socket_path, is_new, lists_first
):
    engine, stop = RecordedEngine("docker/exited-1"), threading.Event()
    [(container_id, (inspection, _))], rows = engine.inspections.items(), engine.rows
    source = open_source(f"docker:{socket_path}", SourceSettings(interval=60))
    with web_server(engine, socket_path), contextlib.closing(source):
        engine.rows = [] if is_new else rows
        source.read()
        engine.rows, engine.event = rows, three_runs(container_id)
        inspection["State"] |= LAST_RUN
        threads = set(threading.enumerate())
        readings = list(source.follow(stop))  # This only opens the stream.
        wait_until(lambda: all(each.name != "events" for each in set(threading.enumerate()) - threads))
        readings += [source.read()] if lists_first else []
        with pytest.raises(SourceError, match="its stream of events ended"):
            for reading in source.follow(stop):
                readings.append(reading)
    runs = [pod.runtime.containers[0] for reading in readings for pod in reading.pods.values()]
    exits = [run.exit_code for run in runs if run.state is State.EXITED and run.exit_code > 1]
    assert list(dict.fromkeys(exits)) == [2, 3, 4]


def test_a_new_podman_container_does_not_hide_a_siblings_change_from_the_next_list(socket_path):
    engine, stop = RecordedEngine("podman/pod"), threading.Event()
    rows = engine.rows
    new, sibling = [row for row in rows if row["State"] == "running" and not row["IsInfra"]]
    source = open_source(f"podman:{socket_path}", SourceSettings(interval=60))
    with web_server(engine, socket_path), contextlib.closing(source):
        engine.rows = [row for row in rows if row is not new]
        engine.event = json.dumps({"Action": "start", "Actor": {"ID": new["Id"]}}).encode() + b"\n"
        source.read()
        list(source.follow(stop))  # This only opens the stream.
        source.read()
        engine.rows, sibling["State"] = rows, "exited"  # Podman may log no event for a stop.
        engine.inspections[sibling["Id"]][0]["State"] |= LAST_RUN | {"Status": "exited", "Running": False}
        with pytest.raises(SourceError, match="its stream of events ended"):
            list(source.follow(stop))
        [pod] = source.read().pods.values()
    assert 4 in [run.exit_code for run in pod.runtime.containers]


def test_an_earlier_stop_is_no_crash_though_the_engine_is_slow_to_recall_it(socket_path):
    engine = RecordedEngine("docker/exited-1")
    [(container_id, (inspection, _))] = engine.inspections.items()
    inspection["State"] |= LAST_RUN
    engine.event = {"Action": "kill", "timeNano": (2 * 10**9 + 44) * 10**9, "Actor": {"ID": container_id}}

    def answer(request):
        if "/events" in request.path:
            time.sleep(0.6)
        engine(request)

    with web_server(answer, socket_path):
        [record] = read(f"docker:{socket_path}", timeout=60).records.values()
    [container] = record["Status"]["containerStatuses"]
    assert container["state"]["terminated"].get("message") == STOPPED_ON_REQUEST
