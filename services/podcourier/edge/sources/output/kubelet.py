"""Reads a run's log from a kubelet, directly or through the site's API server.

A kubelet serves a container's current run and its previous one, and cannot be asked for a run by its id. So the
pod's status says which to ask for, and is read again afterwards, in case the container restarted meanwhile.
"""

import re
from collections.abc import Callable
from datetime import timedelta
from typing import Any
from urllib.parse import urlencode

from podcourier.edge.sources.calls.http_client import HttpReply, HttpStatusError
from podcourier.edge.sources.output.reader import (
    BYTES_READ,
    LINES_READ,
    REMOVED,
    Environment,
    NoLog,
    Output,
    OutputReader,
    Run,
    Tail,
    time_left,
)
from podcourier.edge.sources.source import field
from podcourier_schemas.kubernetes import STATUS_LISTS
from podcourier_schemas.times import parse_time

_TIMESTAMP = re.compile(rb"(\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-]\d\d:\d\d)) ")
_ROUNDING = timedelta(seconds=2)  # A status has whole seconds.


def _named(pod: Any, part: str, lists: tuple[str, ...], run: Run) -> Any:
    containers = (each for key in lists for each in field(pod, f"{part}.{key}", list))
    return next((each for each in containers if field(each, "name", str) == run.container), None)


def _is_previous(pod: Any, run: Run) -> bool:
    status = _named(pod, "status", tuple(STATUS_LISTS), run)
    if field(status, "lastState.terminated.containerID", str) == run.instance:
        return True
    if run.instance in (
        field(status, "containerID", str),
        field(status, "state.terminated.containerID", str),
    ):
        return False
    raise NoLog(REMOVED)


def _environment(pod: Any, run: Run) -> Environment:
    declared = field(_named(pod, "spec", ("initContainers", "containers"), run), "env", list)
    return [(field(each, "name", str), field(each, "value", str)) for each in declared]


def _lines_of(run: Run, reply: HttpReply) -> bytes:
    tail, starts_line, is_of_run, has_others = Tail(), True, False, False
    for piece in reply.pieces(BYTES_READ):
        if starts_line:
            # Once it has answered 200, a kubelet writes its own errors in the body, with no timestamp.
            found = _TIMESTAMP.match(piece)
            at = parse_time(found[1].decode()) if found else None
            is_of_run = at is not None and at - (run.finished_at or at) <= _ROUNDING
            has_others |= not is_of_run
            piece = piece[found.end() :] if found else piece
        if is_of_run:
            tail.add(None, piece)
        starts_line = piece.endswith(b"\n")
    if has_others and not tail.data:
        raise NoLog(REMOVED)
    return tail.data


class KubeletLogs(OutputReader):
    is_runtime = False

    def __init__(
        self,
        list_pods: Callable[[Run, float], list[Any]],
        open_log: Callable[[Run, str, float], HttpReply],
        advice: dict[int, str],
    ) -> None:
        """Both take a time-out, and `open_log` a query before it. `advice` is for a refusal, by HTTP status."""
        self._list_pods, self._open_log, self._advice = list_pods, open_log, advice

    def _pod(self, run: Run, deadline: float) -> Any:
        for pod in self._list_pods(run, time_left(deadline)):
            if (field(pod, "metadata.namespace", str), field(pod, "metadata.name", str)) == run[:2]:
                return pod
        raise NoLog(REMOVED)

    def _read(self, run: Run, is_previous: bool, deadline: float) -> bytes:
        query = urlencode(
            {"previous": str(is_previous).lower(), "timestamps": "true", "tailLines": LINES_READ}
        )
        try:
            return _lines_of(run, self._open_log(run, query, time_left(deadline)))
        except HttpStatusError as error:
            if error.status == 400:  # It has no such run.
                raise NoLog(REMOVED) from None
            raise HttpStatusError(error.status, self._advice.get(error.status)) from None

    def last_lines(self, run: Run, deadline: float) -> Output:
        pod = self._pod(run, deadline)
        is_previous = _is_previous(pod, run)
        data = self._read(run, is_previous, deadline)
        if not is_previous and self._has_restarted(run, deadline):
            data = self._read(run, True, deadline)
        return Output(data, _environment(pod, run))

    def _has_restarted(self, run: Run, deadline: float) -> bool:
        try:
            return _is_previous(self._pod(run, deadline), run)
        except NoLog:  # The pod has just gone, and what was read is all there is.
            return False

    def environment(self, run: Run, deadline: float) -> Environment:
        return _environment(self._pod(run, deadline), run)
