import time

import pytest

from podcourier.edge.pods.captured import CheckOutput, CrashLog
from podcourier.edge.state.database import open_state
from podcourier.edge.state.outbox import Outbox
from podcourier.edge.state.recorder import Recorder
from tests.support.samples.crashes import crashed, exit_of, log_of, send_logs, unhealthy
from tests.support.samples.sites import FakeSite, assess, removal

NOW = int(time.time()) - 60
HOSTILE = "\x1b[2J\x1b]0;title\x07red\rfake\u202e\tcolumn\nnext"
HARMLESS = "\\x1b[2J\\x1b]0;title\\x07red\\rfake\\u202e\tcolumn\nnext\n"


@pytest.fixture
def ask(run, store, sqlite_database):
    old, new = (crashed(f"till-{n}", NOW + n, labels={"com.docker.compose.service": "till"}) for n in (1, 2))
    new["Status"]["initContainerStatuses"] = [{"name": "migrate", "state": exit_of(NOW)}]
    silent, unread, hostile = (crashed(name, NOW) for name in ("silent", "unread", "hostile"))
    logs = [log_of(old, "old"), log_of(new, "new\nlines"), log_of(new, "migration", "migrate")]
    logs += [log_of(unread, Missing="its log driver is none"), log_of(hostile, HOSTILE)]
    records = [old, new, removal("till-1"), silent, unread, hostile]
    send_logs(FakeSite(sqlite_database, "shop"), *logs, records=records)
    assess(sqlite_database)
    return lambda *arguments: run(*arguments, "--db", store)


def test_logs_prints_the_newest_crash_of_a_workload_a_removed_pod_or_a_container(ask):
    for arguments, lines in {
        "till": "new\nlines\n",
        "till-1": "old\n",
        "till -c migrate": "migration\n",
        "hostile": HARMLESS,
    }.items():
        code, out, err = ask("logs", *arguments.split(), "--node", "Shop")
        assert (code, out) == (0, lines)
        assert "crashed with code 3 (Error) at 20" in err
    assert ask("get", "crashes", "till", "-o", "json").column("log") == ["migration", "old", "new\nlines"]
    for output in ("json", "yaml", "csv", "wide"):
        assert ask("get", "crashes", "-o", output).out.replace("\n", "").isprintable()


def test_logs_says_why_it_has_no_lines(ask):
    for arguments, (code, words) in {
        "nothing --node shop": (1, "No crash of 'nothing' at shop is on record"),
        "till -c other --node shop": (1, "No crash of container 'other' of 'till'"),
        "till -n other --node shop": (1, "No crash of 'till'"),
        "till --node other": (1, "The fleet has no node 'other'"),
        "silent --node shop": (1, "--crash-logs"),
        "unread --node shop": (1, "There is no log: its log driver is none."),
        "till": (2, "--node"),
    }.items():
        outcome = ask("logs", *arguments.split())
        assert (outcome.code, outcome.out) == (code, "")
        assert words in outcome.err


def test_status_shows_the_lines_that_are_not_delivered_even_of_a_removed_pod(run, tmp_path):
    with open_state(tmp_path) as disk:
        recorder = Recorder(Outbox(disk, 10**9))
        recorder.observe({"uid-till": crashed("till", NOW)}, NOW)
        recorder.observe({"uid-till": None, "uid-web": unhealthy("web")}, NOW)
        runs = CrashLog("uid-till", "app", "#1", "earlier"), CrashLog("uid-till", "app", "#2", HOSTILE)
        recorder.capture([*runs, CheckOutput("uid-web", "app", "refused")], NOW)
        recorder.write()
    shown = run("status", "--state-dir", tmp_path).out
    assert "Logs:    3 not delivered yet" in shown
    assert "default/till: container app crashed" in shown and "earlier" not in shown
    assert "  | " + HARMLESS.replace("next", "  | next") in shown and "  | refused\n" in shown
    logs = run("status", "--state-dir", tmp_path, "-o", "json").json["logs"]
    assert [log["log"] for log in logs] == ["refused", HOSTILE, "earlier"]


def test_status_stays_short_while_a_container_crashes_under_ever_new_uids(run, tmp_path):
    pods = [(f"uid-{n}", f"job-{n}", f"job-{n}") for n in range(11)] + [("uid-db", "db", "db")]
    pods += [(f"run-{n}", "till", "till") for n in range(600)]
    with open_state(tmp_path) as disk:
        recorder = Recorder(Outbox(disk, 10**9))
        for uid, name, container in pods:
            recorder.observe(dict.fromkeys(recorder.pods) | {uid: crashed(name, NOW) | {"UID": uid}}, NOW)
            recorder.capture([CrashLog(uid, container, "#0", f"lines of {uid}")], NOW)
        recorder.write()
    shown = run("status", "--state-dir", tmp_path).out
    assert shown.count("  | ") == 10 and "the logs of 3 more containers" in shown
    assert "lines of run-599" in shown and "lines of uid-db" in shown
