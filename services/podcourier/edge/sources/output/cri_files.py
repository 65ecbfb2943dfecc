"""Reads a run's log from the files that containerd and CRI-O write. Each run has files of its own."""

import glob
import os
import re
from collections.abc import Callable
from typing import Any

from podcourier.edge.sources.calls.replies import parse_reply
from podcourier.edge.sources.output.reader import (
    BYTES_READ,
    REMOVED,
    Environment,
    NoLog,
    Output,
    OutputReader,
    Run,
    Tail,
    parse_environment,
    time_left,
)
from podcourier.edge.sources.source import field

_FILE_BYTES = 4 * BYTES_READ  # Each line has a header.
# Time, stream, tags and text. The tag P marks a part of a line. A power cut may leave NUL bytes in front.
_LINE = re.compile(rb"\x00*\d{4}-\S{1,40} (stdout|stderr) ([PF])\S* ?(.*)", re.DOTALL)
_ROTATED = ".????????-??????"  # The kubelet compresses all but the newest of these, and that one is full.
_ADVICE = {
    FileNotFoundError: "An agent in a container needs that folder mounted at the same path",
    PermissionError: "Run the agent as root",
}


def _end_of_files(path: str) -> bytes:
    """A run that ends just after a rotation has its last lines in the rotated file."""
    data, inodes = b"", set()
    current = [path] if os.path.exists(path) else []
    for name in current + sorted(glob.glob(glob.escape(path) + _ROTATED), reverse=True) or [path]:
        with open(name, "rb") as file:
            stat, wanted = os.fstat(file.fileno()), _FILE_BYTES - len(data)
            if stat.st_ino not in inodes:  # It may be rotated while we read.
                inodes.add(stat.st_ino)
                file.seek(max(stat.st_size - wanted, 0))
                data = file.read(wanted).rstrip(b"\0") + data
        if len(data) >= _FILE_BYTES:
            break
    return data


def read_log_file(path: str) -> bytes:
    try:
        lines = _end_of_files(path).split(b"\n")
    except OSError as error:
        folder = os.path.dirname(os.path.dirname(os.path.dirname(path)))  # Usually /var/log/pods.
        if isinstance(error, FileNotFoundError) and os.path.isdir(folder):
            raise NoLog(REMOVED) from None
        advice = _ADVICE.get(type(error), "Check its disk")
        raise NoLog(f"its file in {folder} cannot be read: {error.strerror}. {advice}") from None
    tail = Tail()
    if len(lines[0]) >= BYTES_READ and not _LINE.match(lines[0]):  # The runtime may not split long lines.
        tail.add(None, lines[0] + b"\n")
    for found in filter(None, map(_LINE.match, lines)):
        tail.add(found[1], found[3] + (b"" if found[2] == b"P" else b"\n"))
    return tail.data


def _environment(reply: Any) -> Environment:
    """The CRI has no field for it. containerd and CRI-O both put the OCI spec in their verbose answer."""
    info = parse_reply(reply.info.get("info", "{}").encode())
    declared = [
        (field(each, "key", str), field(each, "value", str)) for each in field(info, "config.envs", list)
    ]
    return parse_environment(field(info, "runtimeSpec.process.env", list)) or declared


class CriFiles(OutputReader):
    def __init__(self, verbose_status: Callable[[str, float], Any]) -> None:
        """`verbose_status` takes a container's id and a time-out. It returns None if the container is gone."""
        self._verbose_status = verbose_status

    def _status(self, run: Run, deadline: float) -> Any:
        if (reply := self._verbose_status(run.container_id, time_left(deadline))) is None:
            raise NoLog(REMOVED)
        return reply

    def last_lines(self, run: Run, deadline: float) -> Output:
        reply = self._status(run, deadline)
        if not reply.status.log_path:
            raise NoLog("the runtime keeps no log of this container")
        return Output(read_log_file(reply.status.log_path), _environment(reply))

    def environment(self, run: Run, deadline: float) -> Environment:
        return _environment(self._status(run, deadline))
