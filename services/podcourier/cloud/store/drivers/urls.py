"""What `--db` means."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

import platformdirs
from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from podcourier.errors import UsageError

_LOOKS_LIKE_A_URL = re.compile(r"://|^postgres(ql)?:|\b(host|dbname|password)=")
# libpq also takes a list of hosts, or a socket's folder written with %2F. SQLAlchemy takes both only as a query.
_LIBPQ_HOSTS = re.compile(r"(postgres[\w+]*://(?:[^/@]*@)?)([^/?@]*[,%][^/?@]*)((?:/[^?@]*)?(?:\?.*)?)")
_HOST_AND_PORT = re.compile(r"(?:\[(.+)\]|([^:]*))(?::([0-9]*))?")


def _parse_url(db: str) -> URL:
    if not (parts := _LIBPQ_HOSTS.fullmatch(db)):
        return make_url(db)
    hosts, ports = [], []
    for address in parts[2].split(","):
        if not (found := _HOST_AND_PORT.fullmatch(address)):
            raise ValueError
        hosts.append(unquote(found[1] or found[2]))
        ports.append(found[3] or "5432")
    url = make_url(parts[1] + parts[3])
    names_a_port = "port" not in url.query and re.search(r":[0-9]+(,|$)", parts[2])
    return url.update_query_dict(
        {"host": ",".join(hosts)} | ({"port": ",".join(ports)} if names_a_port else {})
    )


def database_url(db: str | None) -> URL:
    """A path, a URL, or by default a file in the user's data folder."""
    if db is None:
        db = str(platformdirs.user_data_path("podcourier") / "podcourier.db")
    # These errors never quote the value, which may hold a password.
    cure = "Give a path, sqlite:///PATH or postgres://USER@HOST/NAME."
    try:
        url = _parse_url(db) if _LOOKS_LIKE_A_URL.search(db) else URL.create("sqlite", database=db)
    except (ArgumentError, ValueError):
        raise UsageError(f"--db is not a database URL. {cure}") from None
    if "@" in f"{url.host}" or (url.host and "@" in f"{url.database}"):
        raise UsageError(f"--db has a password with @ or / in it: write those as %40 and %2F. {cure}")
    backend = url.drivername.partition("+")[0]
    if backend in ("postgres", "postgresql"):
        hosts, ports = url.query.get("host"), url.query.get("port")
        if isinstance(hosts, str) and isinstance(ports, str) and "," not in ports:
            url = url.update_query_dict({"port": ",".join([ports] * len(hosts.split(",")))})
        return url.set(drivername="postgresql+psycopg")
    if backend != "sqlite":
        raise UsageError(f"--db names {backend}, and the store is SQLite or Postgres. {cure}")
    if url.database in (None, "", ":memory:"):
        raise UsageError(f"--db names no file, and the store must outlive the process. {cure}")
    return URL.create("sqlite", database=str(Path(os.path.expanduser(url.database or "")).absolute()))


def describe(url: URL) -> str:
    """For messages: with no password."""
    if url.drivername == "sqlite":
        return str(url.database)
    query = {name: url.query[name] for name in ("host", "port") if name in url.query}
    return unquote(url.set(drivername="postgres", query=query).render_as_string(hide_password=True))
