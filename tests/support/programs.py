"""Finding the real servers, and running programs that end with the test."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LAB = ROOT / "tests" / "lab"
TOOLS = Path(os.environ.get("PODCOURIER_TEST_TOOLS", Path.home() / ".cache" / "podcourier" / "tools"))
_FOLDERS = [TOOLS / "bin", TOOLS / "sbin", *os.environ["PATH"].split(os.pathsep), "/usr/sbin"]
SEARCH_PATH = os.pathsep.join(map(str, [*_FOLDERS, *Path("/usr/lib/postgresql").glob("*/bin")]))
PODCOURIER = [sys.executable, "-m", "podcourier"]


def find_program(name):
    """Its path. Without it the test is skipped, or fails where PODCOURIER_TEST_REQUIRE_TOOLS is set."""
    if path := shutil.which(name, path=SEARCH_PATH):
        return path
    give_up = pytest.fail if os.environ.get("PODCOURIER_TEST_REQUIRE_TOOLS") else pytest.skip
    return give_up(
        f"{name} is not installed: `make tools` installs it, or see docs/development/contributing.md"
    )


def environment(**extra):
    """The caller's variables, less any that would set one of podcourier's flags."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PODCOURIER_")}
    inherited.pop("PYTHONDONTWRITEBYTECODE", None)  # Each command would compile the source again.
    return inherited | {"PATH": SEARCH_PATH} | {name: str(value) for name, value in extra.items()}


def wait_until(condition, timeout=60, what=None):
    """Return the condition's first true value.

    A slow condition, such as one that runs a command, is polled less often: it takes the CPU from what it waits for.
    """
    deadline = time.monotonic() + timeout
    while True:
        asked_at = time.monotonic()
        if value := condition():
            return value
        if (now := time.monotonic()) > deadline:
            raise AssertionError(f"waited {timeout} s for {what or condition}; last saw {value!r}")
        time.sleep(min(max(0.05, 3 * (now - asked_at)), 1))


def wait_for_value(read, expected, timeout=60):
    """Like `wait_until`, but a failure shows the difference."""
    with contextlib.suppress(AssertionError):
        wait_until(lambda: read() == expected, timeout)
        return
    assert (found := read()) == expected, f"last saw {found!r}, not {expected!r}"


def podcourier(*arguments, check=True, timeout=120, env=None, program=PODCOURIER, **settings):
    """Run a command to its end. `program` is another installation of podcourier."""
    done = subprocess.run(
        [*program, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=timeout,
        env=environment(**(env or {})),
        **settings,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert not check or done.returncode == 0, done.stderr
    return done


class Process:
    """A program in the background, in a process group of its own, with its output in a file."""

    def __init__(self, command, log_path, env=None, **settings):
        self.log_path = Path(log_path)
        with self.log_path.open("ab") as log:
            self.popen = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment(**(env or {})),
                start_new_session=True,
                **settings,
            )
        self.pid = self.popen.pid

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    @property
    def running(self):
        return self.popen.poll() is None

    def wait_for_log(self, text, timeout=60):
        wait_until(lambda: not self.running or text in self.log, timeout, f"{text!r} in {self.log_path}")
        assert text in self.log

    def send_signal(self, number):
        if self.running:
            os.killpg(self.pid, number)
            if number == signal.SIGSTOP:  # Its other threads run on until the signalled one gets a CPU.
                os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def stop(self, number=signal.SIGTERM):
        """Return its exit code."""
        self.send_signal(number)
        return self.popen.wait(60)

    def kill(self):
        self.stop(signal.SIGKILL)
