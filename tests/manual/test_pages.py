"""The pages that a reader types along with, run from top to bottom.

`sh` blocks go to one shell, `python` blocks are saved under the name on their first line, and each command
of a `console` block must come to print what the page shows.
"""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from functools import partial

import pytest

from tests.support.manual import DOCS
from tests.support.ports import free_port
from tests.support.programs import SEARCH_PATH, environment, find_program, wait_for_value, wait_until

# Times, Unix milliseconds and ages differ from run to run, and with them the columns' widths.
_VARIES = re.compile(r"\d{4}-\d\d-\d\dT[\d:]+Z|\b\d{13}\b|\b(\d+[smhdy])+\b")


def steady(output):
    return [_VARIES.sub("~", line).split() for line in output.splitlines()]


@pytest.fixture
def follow(tmp_path, db, mosquitto):
    """The page's default broker, ports and folders are swapped for the test's own."""
    variables = environment(
        PODCOURIER_DB=db, PODCOURIER_BROKER=mosquitto.url, XDG_STATE_HOME=tmp_path / "state", HOME=tmp_path
    )
    variables["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), SEARCH_PATH])
    here = {"cwd": tmp_path, "env": variables, "text": True}
    shell = subprocess.Popen(["bash", "-e"], stdin=subprocess.PIPE, start_new_session=True, **here)

    def output_of(command):
        done = subprocess.run(["bash", "-c", command], capture_output=True, timeout=60, **here)
        return steady(done.stdout + done.stderr)

    def follow_page(page):
        ports = {"1883": str(mosquitto.port), "8080": str(free_port())}
        text = re.sub("|".join(ports), lambda port: ports[port[0]], (DOCS / page).read_text())
        steps = re.findall(r"^```(sh|python|console)\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)
        assert len(steps) > 5
        for number, (language, block) in enumerate(steps):
            if language == "python":
                (tmp_path / block.split()[1]).write_text(block)
            elif language == "sh":
                done = tmp_path / f"step-{number}"
                print(f"{block}: > {done.name}", file=shell.stdin, flush=True)
                wait_until(lambda done=done: done.exists() or shell.poll() is not None, what=block)
                assert done.exists(), block
            else:
                for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
                    wait_for_value(partial(output_of, command), steady(shown))

    yield follow_page
    with suppress(ProcessLookupError):
        os.killpg(shell.pid, signal.SIGKILL)
    shell.communicate()


def test_the_first_run_goes_as_the_page_says(follow):
    follow("start/first-run.md")


def test_the_publishers_and_subscribers_of_the_page_work(follow, start, db, mosquitto):
    find_program("mosquitto_sub")
    start("cloud", "--broker", mosquitto.url, "--db", db).wait_for_log("listening")
    follow("guides/integrating.md")
