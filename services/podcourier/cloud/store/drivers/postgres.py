"""Connections to a Postgres store. This module needs the extra `postgres`.

Each setting lasts for one transaction. Behind a pooler, a session's setting would reach other applications.
"""

import codecs
from contextlib import closing
from functools import cache
from typing import Any

import orjson
import psycopg
from psycopg.types.string import StrBinaryDumper, StrDumperUnknown
from sqlalchemy import URL, Engine, create_engine, event
from sqlalchemy.exc import ArgumentError

from podcourier.cloud.store.drivers.deadlines import Deadlines
from podcourier.cloud.store.drivers.timed_connection import TimedConnection
from podcourier.cloud.store.drivers.urls import describe
from podcourier.cloud.store.errors import StoreUnavailable
from podcourier.errors import UsageError

_DEFAULTS = {
    "connect_timeout": "10",
    "application_name": "podcourier",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
}
_UNICODE_ENCODINGS = ("UTF8", "SQL_ASCII")  # SQL_ASCII stores the bytes of UTF-8 as they come.


def postgres_engine(url: URL, read_only: bool, needs_sessions: bool, deadlines: Deadlines) -> Engine:
    try:
        # jsonb prints 1e30 as a huge integer, which orjson cannot write. orjson.loads reads it as a float.
        engine = create_engine(url, json_deserializer=orjson.loads, max_overflow=-1, use_native_hstore=False)
    except ArgumentError:
        raise UsageError("--db has a wrong host or port. Write postgres://USER@HOST:PORT/NAME.") from None

    @event.listens_for(engine, "do_connect")
    def connect(_: Any, __: Any, ___: Any, given: dict[str, Any]) -> TimedConnection:
        options: dict[str, Any] = _DEFAULTS | given | {"client_encoding": "utf8"}
        if "," in options.get("host", "") and not read_only:
            options.setdefault("target_session_attrs", "read-write")  # Pass over the standbys.
        if not needs_sessions:
            options["prepare_threshold"] = None  # A prepared statement belongs to a session.
        connection = TimedConnection.open(options, deadlines)
        try:
            if needs_sessions and _shares_sessions(connection, options):
                raise StoreUnavailable.of(
                    describe(url),
                    "it is behind a pooler in transaction mode, and the cloud needs sessions for its locks",
                    "Connect to Postgres directly, or set pool_mode = session in the pooler, such as PgBouncer",
                )
        except BaseException:
            connection.close()
            raise
        connection.read_only = read_only or None
        if encoding := limited_encoding(connection):
            _replace_missing_characters(connection, encoding)
        return connection

    return engine


def _shares_sessions(ours: TimedConnection, options: dict[str, Any]) -> bool:
    """Whether a pooler moves its clients between server processes. The test sets nothing on the server."""

    def process_of(client: TimedConnection) -> object:
        [(pid,)] = client.execute("SELECT pg_backend_pid()", prepare=False)
        client.rollback()
        return pid

    if (pid := process_of(ours)) == ours.info.backend_pid:  # A pooler makes up the ID that it sends at login.
        return False
    with closing(TimedConnection.open(options | ours.address(), ours.deadlines)) as other:
        # A pool that reuses its last process gives ours to the other client. One that takes its processes in
        # turn gives us two different ones in a row.
        return process_of(other) == pid or process_of(ours) != pid or process_of(ours) != pid


def limited_encoding(connection: psycopg.Connection[Any]) -> str | None:
    """The database's encoding, if it cannot hold every character."""
    encoding = connection.info.parameter_status("server_encoding")
    return None if encoding in _UNICODE_ENCODINGS else encoding


def _replace_missing_characters(connection: TimedConnection, encoding: str) -> None:
    """Send a ? for each character that the database would refuse, along with the whole report."""
    try:
        codec = codecs.lookup(encoding.replace("WIN", "cp")).name
    except LookupError:
        codec = "ascii"

    class Replacing:
        def dump(self, text: str) -> Any:
            return super().dump(text.encode(codec, "replace").decode(codec))  # type: ignore[misc]

    for dumper in (StrBinaryDumper, StrDumperUnknown):  # The last one becomes the default.
        connection.adapters.register_dumper(str, type(dumper.__name__, (Replacing, dumper), {}))


@cache
def _settings_query(deadlines: Deadlines, writing: bool) -> str:
    def unless_set(name: str, unset: str, value: object) -> str:
        return (
            f"set_config('{name}', coalesce(nullif(current_setting('{name}'), '{unset}'), '{value}'), true)"
        )

    settings = [
        "set_config('TimeZone', 'UTC', true)",
        "set_config('DateStyle', 'ISO', true)",  # The driver reads no other.
        "set_config('jit', 'off', true)",  # It takes longer to compile our queries than to run them.
        unless_set("lock_timeout", "0", round(deadlines.lock * 1000)),
        unless_set("idle_in_transaction_session_timeout", "0", round(deadlines.idle_in_transaction * 1000)),
    ]
    if deadlines.work is not None:
        settings.append(unless_set("statement_timeout", "0", round(deadlines.work * 1000)))
    elif writing:
        settings.append("set_config('statement_timeout', '0', true)")  # A migration must be able to finish.
    if writing:  # An ack promises that the commit is on disk. Every value but "off" waits for that.
        settings.append(unless_set("synchronous_commit", "off", "on"))
        # Nothing else ends a session that waits for a frozen client to read a long answer.
        settings.append(unless_set("tcp_user_timeout", "0", round(deadlines.idle_in_transaction * 1000)))
    return f"SELECT pg_backend_pid(), {', '.join(settings)}"


def begin(connection: TimedConnection, deadlines: Deadlines, writing: bool, snapshot: bool) -> None:
    """Start a transaction. Row locks order our writers only at READ COMMITTED, so the default is not trusted."""
    levels = psycopg.IsolationLevel
    connection.deadlines, connection.server_pid = deadlines, None
    connection.isolation_level = levels.REPEATABLE_READ if snapshot else levels.READ_COMMITTED
    [(connection.server_pid, *_)] = connection.execute(_settings_query(deadlines, writing)).fetchall()
