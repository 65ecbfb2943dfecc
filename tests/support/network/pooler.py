"""A real PgBouncer in front of the tests' Postgres."""

import os

from tests.support.network.ports import free_port, is_listening
from tests.support.programs import Process, find_program, wait_until


class PgBouncer:
    def __init__(self, folder, postgres, mode, settings=""):
        self.port, self._server_port = free_port(), postgres.port
        config = folder / f"pgbouncer-{self.port}.ini"
        config.write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = any\npool_mode = {mode}\n{settings}\n"
        )
        # Like Postgres, it refuses to run as root.
        as_user = ["unshare", "--map-user=65534", "--map-group=65534"] if os.geteuid() == 0 else []
        self._process = Process([*as_user, find_program("pgbouncer"), config], f"{config}.log")
        wait_until(lambda: is_listening(self.port) or not self._process.running)
        assert self._process.running, self._process.log

    def url(self, db):
        return db.replace(f":{self._server_port}/", f":{self.port}/")

    def close(self):
        self._process.kill()
