"""Reads the rules file, and reads it again when it changes.

Each poll compares the file's bytes, so it does not matter how they were replaced: in place, by a rename, or
by the swap of a symlink, as in a ConfigMap. Half a file is often valid YAML, so new bytes count only once they
have stayed the same for a while. A bad or unreadable file leaves the last good rules in force.

The files that the rules name are compared in the same way, so a new URL or secret needs no restart.
"""

import logging
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

from podcourier.cloud.assess.rules.model import Rules
from podcourier.cloud.assess.rules.parsing import parse_rules
from podcourier.cloud.process.routes import Route
from podcourier.cloud.process.stats import Stats
from podcourier.errors import PodcourierError
from podcourier.logs import FaultLog
from podcourier.text.saved_text import decode_saved
from podcourier_schemas.limits import MIB

log = logging.getLogger(__name__)

MAX_BYTES = 1 * MIB
_POLL_S = 0.5
_SETTLE_S = 1.0
_SETTLE_IF_CUT_SHORT_S = 5.0


class RulesFile:
    """Any thread may read `rules`. With no path they are empty. A file that is bad from the start raises."""

    def __init__(self, path: Path | None, check_route: Callable[[Route], object] = id) -> None:
        self.rules = Rules()
        self._path = path
        self._check_route = check_route
        self._named: dict[Path, bytes | str] = {}
        self._fault = FaultLog(log)
        self._good = b""
        # The file's bytes or why it cannot be read, and since when, if that has not been acted on.
        self._seen: bytes | str = b""
        self._unsettled_since: float | None = None
        if path:
            self._seen = self._read(path)
            self._apply(self._seen)

    @property
    def problem(self) -> str | None:
        return self._fault.current

    def run(self, stats: Stats, stop: threading.Event) -> None:
        while not stop.is_set():
            self.poll(time.monotonic())
            stats.problems["rules"] = self.problem
            stop.wait(_POLL_S)

    def poll(self, now: float) -> None:
        if self._path is None:
            return
        found, named = self._read(self._path), {path: self._read(path) for path in self._named}
        if (found, named) != (self._seen, self._named):
            self._seen, self._named, self._unsettled_since = found, named, now
        if self._unsettled_since is None or now - self._unsettled_since < self._settle_s(found):
            return
        self._unsettled_since = None
        try:
            self._apply(found)
        except PodcourierError as error:
            self._fault.report(f"{error} The last good rules stay in force.")
        else:
            self._fault.clear(f"{self._path} is valid again")
            log.info("read the rules in %s again", self._path)

    def _settle_s(self, found: bytes | str) -> float:
        is_cut_short = isinstance(found, bytes) and found != self._good and self._good.startswith(found)
        return _SETTLE_IF_CUT_SHORT_S if is_cut_short else _SETTLE_S

    @staticmethod
    def _read(path: Path) -> bytes | str:
        try:
            if path.exists() and not path.is_file():  # A pipe would block, and is empty the second time.
                return f"{path} is not a regular file. Give --rules a YAML file."
            with path.open("rb") as file:
                saved = file.read(MAX_BYTES + 1)
        except OSError as error:
            return f"Cannot read the rules in {path}: {error.strerror}. Check --rules, and the file's mode."
        if len(saved) > MAX_BYTES:
            return f"{path} is over the limit of 1 MiB for rules. Choose sites by label, not one by one."
        return saved

    def _locate(self, name: str) -> Path:
        assert self._path
        path = self._path.parent / name
        self._named[path] = self._read(path)
        if os.path.exists(path) and not path.is_file():
            raise PodcourierError(f"{path} is not a regular file.")
        return path

    def _apply(self, found: bytes | str) -> None:
        if isinstance(found, str):
            raise PodcourierError(found)
        self._named = {}
        rules = parse_rules(decode_saved(found), str(self._path), self._locate, self._check_route)
        self._good = found
        if rules != self.rules:
            self.rules = rules
