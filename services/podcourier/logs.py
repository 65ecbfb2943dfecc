"""Logs go to stderr, as text or JSON, one line for each event."""

import json
import logging
import time

from podcourier.text.terminal import printable


def _timestamp(record: logging.LogRecord) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created)) + f".{int(record.msecs):03d}Z"


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = f"{_timestamp(record)} {record.levelname.lower():7} {printable(record.getMessage())}"
        return f"{line}\n{self.formatException(record.exc_info)}" if record.exc_info else line


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        event = {
            "time": _timestamp(record),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            event["traceback"] = self.formatException(record.exc_info)
        return json.dumps(event)


def configure_logs(level: str, log_format: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if log_format == "json" else _TextFormatter())
    logging.basicConfig(handlers=[handler], level=logging.ERROR, force=True)
    logging.getLogger("podcourier").setLevel(level.upper())
    # These libraries log tracebacks for failures that we catch and explain ourselves.
    for library in ("amqtt", "transitions", "sqlalchemy.pool"):
        logging.getLogger(library).setLevel(logging.CRITICAL)


class FaultLog:
    """Logs a lasting fault when it starts, changes or ends, instead of on every retry."""

    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self.current: str | None = None

    def report(self, problem: str) -> None:
        if problem != self.current:
            self._log.warning("%s", problem)
        self.current = problem

    def clear(self, recovery: str) -> None:
        if self.current is not None:
            self._log.info("%s", recovery)
        self.current = None
