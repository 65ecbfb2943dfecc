"""`python -m tests.formats` adds this version's folder to `released/`. A folder there is never changed."""

import json
import re
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

from podcourier import __version__
from podcourier.cloud.ingest.nodes import queries as node_queries
from podcourier.cloud.store.database import open_store
from podcourier.edge.state.database import open_state
from tests.formats import RELEASED, content
from tests.support.pair import START, Pair
from tests.support.programs import find_program
from tests.support.samples.crashes import crashed, log_of, send_logs
from tests.support.samples.incidents import add_incident
from tests.support.samples.sites import FakeSite, assess, record, removal
from tests.support.servers import Postgres

_NOT_PORTABLE = re.compile(r"^(--|\\|SET ).*\n|^\n", re.MULTILINE)


def write_store(database, edge_folder):
    """Leave the edge with a backlog, of which the cloud has a part that it never acknowledged."""
    till = record("till", labels={"app": "till", "town": "Åre"}, at=START - 90)
    other = FakeSite(database, "other")
    other.report(till, record("job"), "no record", now=START - 60, version=__version__, dropped=3)
    other.report(removal("job"), now=START - 50, source_error="Cannot reach Docker.", dropped=3)
    scale = crashed("scale", START - 46)
    send_logs(other, log_of(scale, "no device\n"), records=[scale], now=START - 45)
    other.bye(now=START - 40)
    assess(database, START - 35)
    add_incident(database, "node-offline", "other", START - 40)
    with database.writing() as connection:
        node_queries.add_missing(connection, {"enrolled"}, (START - 30) * 1000)

    edge_folder.mkdir(parents=True)
    with open_state(edge_folder) as disk:
        pair = Pair(disk, database)
        pair.see(record("web"), record("cache"))
        pair.settle()
        pair.delivery.handle_ack = lambda *_: None
        pair.see(record("web", waiting="Error"), record("cache"))
        pair.step()
        pair.see(record("web", waiting="CrashLoopBackOff", restarts=1))
        pair.see(record("web", restarts=1), record("printer", namespace="back-office"))


def main():
    folder = RELEASED / __version__
    if folder.exists():
        raise SystemExit(f"{folder} exists, and a released one is never changed. Raise the version first.")
    postgres = Postgres()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            for kind, db in (("sqlite", f"{scratch}/store.db"), ("postgres", postgres.new_database())):
                with closing(open_store(db)) as database:
                    write_store(database, folder / kind / "edge")
                    Path(folder, kind, "content.json").write_text(json.dumps(content(database), indent=1))
                if kind == "sqlite":
                    with closing(sqlite3.connect(db)) as store:
                        store.execute("VACUUM INTO ?", [str(folder / kind / "store.db")])
                else:
                    command = [find_program("pg_dump"), "--no-owner", "--inserts", db]
                    dump = subprocess.run(command, check=True, capture_output=True, text=True).stdout
                    Path(folder, kind, "store.sql").write_text(_NOT_PORTABLE.sub("", dump))
    finally:
        postgres.remove()


if __name__ == "__main__":
    main()
