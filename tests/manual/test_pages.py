"""The pages that a reader types along with, run from top to bottom.

`sh` blocks go to one shell, `python` blocks are saved under the name on their first line, and each command
of a `console` block must come to print what the page shows.
"""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

import pytest
import yaml

from podcourier.cloud.assess.incidents.tracker import Tracker
from podcourier.cloud.assess.rules import parse_rules
from podcourier.cloud.labels.writing import label_sites
from tests.support.manual import DOCS, blocks, sections
from tests.support.network.ports import free_port
from tests.support.programs import (
    SEARCH_PATH,
    environment,
    find_program,
    podcourier,
    wait_for_value,
    wait_until,
)
from tests.support.samples.crashes import crashed, log_of, send_logs
from tests.support.samples.sites import DAY, HOUR, MINUTE, FakeSite, assess, record

# Times, Unix milliseconds and ages differ from run to run, and with them the columns' widths.
_VARIES = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+Z|\b\d{13}\b|\b(\d+[smhdy])+\b")
on_sqlite = pytest.mark.parametrize("db", ["sqlite"], indirect=True)


def text_of(page, section=None):
    return sections(page)[section] if section else (DOCS / page).read_text()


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
        to_one_pipe = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return steady(subprocess.run(["bash", "-c", command], timeout=60, **to_one_pipe, **here).stdout)

    def follow_page(page, least_steps=6, section=None):
        ports = {"1883": str(mosquitto.port), "8080": str(free_port()), "9099": str(free_port())}
        text = re.sub("|".join(ports), lambda port: ports[port[0]], text_of(page, section))
        steps = re.findall(r"^```(sh|python|console)\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)
        assert len(steps) >= least_steps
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
    follow("guides/integrating.md", least_steps=5)


def yaml_of(page, section=None):
    (text,) = blocks(text_of(page, section), "yaml")
    return text


def service(name, at=None, **details):
    return record(f"{name}-1", at=at, labels={"com.docker.compose.service": name}, **details)


@on_sqlite
def test_the_night_on_call(follow, database):
    site, evening = FakeSite(database, "shop-17"), time.time() - 10 * HOUR
    till = crashed("till", evening, code=2, namespace="shop")
    till["Status"]["containerStatuses"][0]["name"] = till["Pod"]["spec"]["containers"][0]["name"] = "till"
    log = log_of(till, "opening /data/till.db\npanic: database is locked", "till")
    send_logs(site, log, records=[till], now=evening)
    first_boot, second_boot = {"boot": 1, "start": 0}, {"boot": 2, "start": 0}
    tracker = Tracker(database, 2 * MINUTE, evening)

    def send(report, hour):
        site.send(report, evening + hour * HOUR)
        for minutes in (0, 10, 20):
            assess(database, now := evening + hour * HOUR + minutes * MINUTE)
            tracker.tick([{"broker": None}], now)
            tracker.wake([site.node])
            while tracker.has_work:
                tracker.work(now)

    for hour, up_s, runs in (
        (1, 2 * HOUR, [first_boot]),
        (3, 4 * HOUR, [first_boot]),
        (5, MINUTE, [first_boot | {"end": 4 * HOUR * 1000}, second_boot]),
    ):
        report = {"stream": site.stream, "after": site.seq, "conn": f"c{hour}"}
        stamps = {"uptime": [runs[-1]["boot"], up_s * 1000], "node": {"heartbeat": DAY, "runs": runs}}
        send(report | stamps | {"live": True}, hour)
        if second_boot not in runs:
            send(report | {"bye": True}, hour + 1)
    follow("guides/on-call.md", least_steps=2)


@on_sqlite
def test_the_guide_to_expected_workloads(follow, database):
    FakeSite(database, "shop-17").report(service("till"), record("debug-1", waiting="CrashLoopBackOff"))
    FakeSite(database, "shop-18").report()
    FakeSite(database, "depot-1").report(service("scanner"))
    follow("guides/expected.md", least_steps=5)


@on_sqlite
def test_the_guide_to_availability(follow, database):
    label_sites(database, {"shop-17": {"region": "north"}, "shop-18": {"region": "south"}})
    rules, march = (
        parse_rules(yaml_of("guides/availability.md", "Report availability")),
        datetime(2026, 3, 1, tzinfo=UTC).timestamp(),
    )
    north, south = (FakeSite(database, node, heartbeat=DAY) for node in ("shop-17", "shop-18"))
    down = (9 * 24 + 12, 19 * 24 + 1)
    for hour in sorted({*range(-48, 33 * 24, 48), *down, *(each + 1 for each in down)}):
        at = march + hour * HOUR
        north.report(
            service("till", at, namespace="shop", waiting="Starting" if hour in down else None), now=at
        )
        if hour <= 30 * 24:
            south.report(service("till", at, namespace="shop"), now=at)
        assess(database, rules=rules, now=at)
    follow("guides/availability.md", least_steps=2, section="Report availability")


@on_sqlite
def test_the_guide_to_silences(follow, database):
    for node in ("shop-17", "shop-18"):
        FakeSite(database, node).report(service("till"))
    label_sites(database, {"shop-17": {"region": "north"}})
    follow("guides/notifications.md", least_steps=1, section="Silences")


@on_sqlite
def test_the_guide_to_gating_a_roll_out(follow, db, database):
    then = time.time() - 25 * MINUTE
    for node, version in (("shop-17", 2), ("shop-18", 2), ("shop-19", 1)):
        FakeSite(database, node).report(service("till", then, image=f"shop/till:{version}"), now=then)
    assess(database)
    follow("guides/availability.md", least_steps=2, section="Gate a roll-out")

    (task,) = yaml.safe_load(yaml_of("guides/availability.md", "Gate a roll-out"))
    command = task["ansible.builtin.command"].replace(
        "{{ ansible_play_batch | join(',') }}", "shop-17,shop-18"
    )
    assert "2 passed" in podcourier(*command.split()[1:], "--db", db).stderr


def test_the_rules_of_the_reference_are_valid():
    assert parse_rules(yaml_of("reference/rules.md")).at_site({"kind": "shop"}).expected("shop", "till") == 1
