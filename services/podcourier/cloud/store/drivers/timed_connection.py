"""A Postgres connection on which no call waits for ever.

The server's own time-outs cannot end a call whose answer is lost, and TCP keep-alives do not notice a proxy
that keeps the connection open and passes nothing on. A fixed deadline would end long queries too. So when
the server has been silent for a while, a second connection asks it about the first:

    its process is busy                 wait on, up to the deadline for work
    its process is idle, or is gone     the call or its answer was lost: fail
    no answer there either              fail
"""

import time
from collections.abc import Iterable
from contextlib import closing, suppress
from typing import Any, Self, TypeVar, cast

import psycopg
from psycopg.abc import Params, PQGen

from podcourier.cloud.store.drivers.deadlines import Deadlines

_Result = TypeVar("_Result")
_IS_BUSY = "SELECT 1 FROM pg_stat_activity WHERE pid = %s AND wait_event_type IS DISTINCT FROM 'Client'"
_NO_FREE_CONNECTION = ("too many", "connection slots", "no more connections")
_LAST_CHANCE_S = 0.5  # The answer may have been on its way while we asked.


class _Unanswered(psycopg.OperationalError):
    pass


class _Cursor(psycopg.Cursor[tuple[Any, ...]]):
    def executemany(self, query: Any, params_seq: Iterable[Params], *, returning: bool = False) -> None:
        """Send one message. psycopg would use a pipeline, in which a client that goes mute keeps its locks."""
        bind = psycopg.ClientCursor(self.connection).mogrify
        self.execute(cast(Any, ";".join(bind(query, params) for params in params_seq)), prepare=False)


class TimedConnection(psycopg.Connection[tuple[Any, ...]]):
    deadlines = Deadlines()
    server_pid: int | None = None  # Of this transaction. While it is unknown, silence alone fails a call.
    _options: dict[str, Any]

    @classmethod
    def open(cls, options: dict[str, Any], deadlines: Deadlines) -> Self:
        connection = cls.connect(**options, cursor_factory=_Cursor)
        connection._options, connection.deadlines = options, deadlines
        return connection

    def address(self) -> dict[str, Any]:
        """The options that reach this same server, if the URL lists several."""
        info = self.info
        return {
            "host": info.host,
            "hostaddr": info.hostaddr,
            "port": info.port,
            "target_session_attrs": "any",
        }

    def wait(self, gen: PQGen[_Result], *args: Any, **kwargs: Any) -> _Result:
        """psycopg runs every exchange with the server through this method."""
        try:
            return super().wait(self._timed(gen), *args, **kwargs)
        except _Unanswered:
            self.pgconn.finish()
            raise

    def _timed(self, exchange: PQGen[_Result]) -> PQGen[_Result]:
        """Pass the exchange's steps on. psycopg resumes it ten times a second, even if the socket is not ready."""
        silence, work = self.deadlines.silence, self.deadlines.work
        started = time.monotonic()
        check_at, is_lost = started + silence, False
        try:
            awaited = next(exchange)
            while True:
                ready = yield awaited
                now = time.monotonic()
                if ready:
                    check_at, is_lost = now + silence, False
                elif work is not None and now - started > work + silence:
                    # statement_timeout does not end a commit that waits for a standby.
                    with suppress(psycopg.Error):
                        self.cancel_safe(timeout=silence)
                    raise _Unanswered(f"the server did not finish a call in {now - started:.0f} s")
                elif now > check_at:
                    if is_lost:
                        raise _Unanswered("the server does not answer")
                    is_lost = not self._server_is_busy()
                    check_at = time.monotonic() + (_LAST_CHANCE_S if is_lost else silence)
                awaited = exchange.send(ready)
        except StopIteration as end:
            result: _Result = end.value
            return result

    def _server_is_busy(self) -> bool:
        if self.server_pid is None:
            return False
        quick = {"autocommit": True, "connect_timeout": max(round(self.deadlines.silence), 1)}
        try:
            with closing(self.open(self._options | self.address() | quick, self.deadlines)) as second:
                return bool(second.execute(_IS_BUSY, [self.server_pid]).fetchall())
        except psycopg.Error as error:
            return any(words in str(error) for words in _NO_FREE_CONNECTION)  # That too is an answer.
