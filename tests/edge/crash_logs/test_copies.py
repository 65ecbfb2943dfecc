"""The copy in memory of a container's output, from an engine whose log the test writes."""

import time
from urllib.parse import parse_qs, urlsplit

import pytest

from podcourier.edge.sources.docker.api import EngineApi
from podcourier.edge.sources.output.engine_copy import CpuBudget, OutputCopy
from podcourier.edge.sources.output.engine_log import Window
from tests.edge.sources.samples import web_server
from tests.support.programs import wait_until


def frame(line):
    return b"\1\0\0\0" + len(line).to_bytes(4) + line


def prints_for_ever(request):
    request.send_response(200)
    request.end_headers()
    while True:
        request.wfile.write(frame(b"busy\n") * 1000)


@pytest.fixture
def engine(tmp_path_factory):
    path = tmp_path_factory.mktemp("e") / "s"
    with web_server(prints_for_ever, path) as server:
        server.path = str(path)
        yield server


def follow(engine, kind="docker", timeout=60):
    """Its budget has no burst left, so it pauses from the start."""
    budget = CpuBudget()
    budget.pause_for(1, time.monotonic())
    copy = OutputCopy(EngineApi(kind, engine.path, timeout, ()), budget, "c1", False, Window(100.0, None))
    copy.start(awaits_start=False)
    return copy


def test_however_many_copies_are_busy_they_share_a_tenth_of_a_core():
    budget, due, used = CpuBudget(), [0.0] * 110, 0
    while (now := min(due)) < 300:
        due[due.index(now)] = now + budget.pause_for(0.01, now)
        used += 0.01
    assert 30 < used < 33


def test_a_copy_that_falls_behind_skips_to_dockers_last_lines(engine):
    def answer(request):
        if len(engine.requests) == 1:
            prints_for_ever(request)
        request.reply(frame(b"the cause\n"))

    engine.answer = answer
    copy = follow(engine)
    wait_until(lambda: copy.ended_at)
    assert copy.result(time.monotonic() + 60) == b"the cause\n"
    assert parse_qs(urlsplit(engine.requests[-1][0]).query)["tail"] == ["256"]


@pytest.mark.parametrize("status", [200, 404])
def test_a_skip_that_finds_the_container_gone_loses_nothing(engine, status):
    def answer(request):
        if len(engine.requests) > 1:
            return request.reply(b"", status)
        request.send_response(200)
        request.end_headers()
        while len(engine.requests) == 1:
            request.wfile.write(frame(b"busy\n") * 1000)
        return request.wfile.write(frame(b"the cause\n"))

    engine.answer = answer
    copy = follow(engine)
    wait_until(lambda: len(engine.requests) > 1)
    assert copy.result(time.monotonic() + 60).endswith(b"busy\nthe cause\n")


def test_a_copy_that_cannot_catch_up_in_time_stops_and_gives_no_old_lines(engine):
    copy = follow(engine, "podman", timeout=0.3)
    assert copy.result(time.monotonic() + 60) == b""


def test_a_copy_does_not_serve_for_an_earlier_or_a_later_run(engine):
    engine.answer = lambda request: request.reply(frame(b"one run\n"))
    began, copy = time.time(), follow(engine)
    wait_until(lambda: copy.ended_at)
    assert [copy.may_be_of_run(at) for at in (99, began, time.time() + 10)] == [False, True, False]
