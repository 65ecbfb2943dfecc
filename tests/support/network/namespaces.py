"""Private networks and mounts, so that a test can use the default port or fill a disk."""

import subprocess

import pytest

from tests.support.programs import PODCOURIER, Process, environment, find_program, wait_until


class Namespace:
    """`kind` is "--net" or "--mount". `setup` is a shell command that runs inside."""

    def __init__(self, kind, setup, log_path):
        script = f"{setup} && echo ready && exec sleep 3600"
        self._holder = Process(
            [find_program("unshare"), "--map-root-user", kind, "sh", "-c", script], log_path
        )
        wait_until(lambda: "ready" in self._holder.log or not self._holder.running)
        if not self._holder.running:
            pytest.skip(f"this machine allows no such namespace: {self._holder.log.strip()}")
        self.pid = self._holder.pid
        self.enter = [
            find_program("nsenter"),
            f"--target={self.pid}",
            "--user",
            "--preserve-credentials",
            kind,
        ]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._holder.kill()

    def run(self, *command, env=None):
        command = [*self.enter, *map(str, command)]
        return subprocess.run(
            command, capture_output=True, text=True, timeout=120, env=environment(**env or {})
        )

    def podcourier(self, *arguments, env=None):
        return self.run(*PODCOURIER, *arguments, env=env)
