"""Real Docker and Podman, each on a host of its own."""

import json
import tracemalloc

import pytest

from podcourier.doctor.site import check_sources
from podcourier.edge.sources.settings import SourceSettings
from tests.edge.sources.live.outage import LAST_WORDS
from tests.edge.sources.samples import CANARY, capture_once, columns, read, watching, words
from tests.support.hosts import IMAGE, DockerHost
from tests.support.programs import wait_until
from tests.support.samples.sites import pod

CRASHES_ON_CUE = "until [ -e /tmp/crash ]; do sleep 0.1; done; exit 3"


@pytest.fixture(scope="module", params=["docker", "podman"])
def engine_host(request):
    with DockerHost(request.param) as host:
        yield host


@pytest.fixture
def host(engine_host):
    yield engine_host
    if engine_host.engine == "podman":
        engine_host.cli("pod", "rm", "--all", "--force", "--time=0")
    engine_host.remove_containers()


def run(host, name, *flags, script=None):
    secret = ["--env", f"DB_PASSWORD={CANARY}", "--label", f"note={CANARY}"]
    command = ["sh", "-c", f"trap exit TERM; {script} # {CANARY}"] if script else []
    return host.cli("run", "--detach", "--name", name, "--stop-timeout=0", *secret, *flags, IMAGE, *command)


def test_sql_follows_a_container_that_starts_crash_loops_and_is_removed(host, pipeline):
    run(host, "db", "--label", "com.docker.compose.project=shop")
    pipeline.start_edge(host.source)
    uid = run(host, "till", "--restart=always", script=CRASHES_ON_CUE)
    pipeline.shows(
        "namespace, name, status, ready", ("shop", "db", "Running", 1), ("default", "till", "Running", 1)
    )
    assert pipeline.ask("SELECT uid FROM pods WHERE name = 'till' AND pod_ip IS NOT NULL") == [(uid,)]

    host.cli("exec", "--detach", "till", "touch", "/tmp/crash")
    pipeline.wait_for_rows("SELECT 1 FROM pods WHERE name = 'till' AND restarts > 1")
    crashed = "CrashLoopBackOff" if host.engine == "docker" else "Error"  # Podman never backs off.
    pipeline.wait_for_rows(
        f"SELECT 1 FROM history WHERE status = '{crashed}' AND NOT ready "
        "AND json_extract(status_json, '$.containerStatuses[0].lastState.terminated.exitCode') = 3"
    )
    host.remove_containers("till")
    pipeline.shows("name", ("db",))
    status_history = pipeline.status_history("till")
    assert (
        status_history.index("Running")
        < status_history.index(crashed)
        < status_history.index("removed")
        == len(status_history) - 1
    )

    assert pipeline.history_of_a_restart() == []
    assert pipeline.leaks() == []


def test_a_crash_shorter_than_the_interval_is_seen(host):
    run(host, "till", "--restart=always", script="until rm /tmp/crash; do sleep 0.1; done; exit 3")
    with watching(host.source, interval=3600) as sightings:
        sightings.until(lambda now: words(now) == {"till": "Running"})
        run(host, "db")  # Only an event can tell of this one, so the stream is open once it shows.
        sightings.until(lambda now: words(now).get("db") == "Running")
        host.cli("exec", "--detach", "till", "touch", "/tmp/crash")
        after = sightings.until(lambda now: ("1/1", "Running", 1) in map(columns, now.records.values()))
    [till] = (record for record in after.records.values() if record["Name"] == "till")
    assert till["Status"]["containerStatuses"][0]["lastState"]["terminated"]["exitCode"] == 3


def test_a_crash_and_a_removal_during_an_outage_leave_the_last_lines_and_no_secret(host, outage, tmp_path):
    flags = {"gone": ["--rm"], "gone-tty": ["--rm", "--tty"], "removed-tty": ["--tty"], "kept": []}
    script = f"until [ -e /cues/crash ]; do sleep 0.2; done; {LAST_WORDS}"
    for name in flags:
        run(host, name, *flags[name], f"--volume={tmp_path}:/cues", script=script)
    outage.begin([host.source], running=flags)
    (tmp_path / "crash").touch()
    outage.wait_for_logs(4)
    host.remove_containers("removed-tty")
    outage.end(removed=["gone", "gone-tty", "removed-tty"], kept="kept")


def logs_by_name(sightings, count):
    wait_until(lambda: len(sightings.captured) >= count, what=f"{count} logs; see {sightings.captured}")
    found = {}
    for each in sightings.captured:
        found.setdefault(each.container, []).append(each.text or each.why_missing)
    return found


def crash_once_seen(host, sightings, name, restarts):
    """A run that starts and ends between two inspections is only counted, and has no log of its own."""

    def is_running(now):
        (status,) = (each["Status"] for each in now.records.values() if each["Name"] == name)
        (container,) = status["containerStatuses"]
        return "running" in container["state"] and container["restartCount"] == restarts

    sightings.until(lambda now: any(each["Name"] == name for each in now.records.values()))
    sightings.until(is_running)
    host.cli("exec", "--detach", name, "touch", f"/tmp/crash{restarts + 1}")


def test_each_crash_has_only_its_own_lines_or_says_why_it_has_none(host):
    counts = "echo >>/tmp/runs; n=$(wc -l </tmp/runs); echo run $n; printf unfinished; "
    counts += CRASHES_ON_CUE.replace("/tmp/crash", "/tmp/crash$n")
    long_line = "head -c 10000000 /dev/zero | tr '\\0' x; echo $DB_PASSWORD; exit 3"
    # Docker cuts a line after 16 KiB, and Podman wherever a write ends.
    split = "printf %16381s can; sleep 0.1; echo other >&2; echo ary-4471; exit 3"
    with watching(host.source, crash_logs=True, timeout=60) as sightings:
        sightings.until(lambda now: now.whole)
        run(host, "loops", "--restart=on-failure:2", script=counts)
        for restarts in range(3):
            crash_once_seen(host, sightings, "loops", restarts)
        run(host, "silent", script="exit 3")
        run(host, "unread", "--log-driver=none", script="echo lost; exit 3")
        run(host, "succeeds", script="echo fine")
        run(host, "split", script=split)
        tracemalloc.start()
        run(host, "long", script=long_line)
        found = logs_by_name(sightings, 7)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < 5_000_000
    assert found.pop("long") == ["x" * 4086 + "[redacted]"]
    assert set(found.pop("split")[0].split()) - {"other"} == {"[redacted]"}
    assert found == {
        "loops": [f"run {number}\nunfinished" for number in (1, 2, 3)],
        "silent": ["it printed nothing"],
        "unread": ["its log driver, none, cannot be read"],
    }


def test_a_crash_while_the_agent_was_away_is_found_behind_the_next_runs_lines(host):
    crashes_once = f"[ -e /tmp/crash ] && seq 5000 && exec sleep 1d; echo first run; {CRASHES_ON_CUE}"
    run(host, "till", "--restart=always", script=crashes_once)
    known = read(host.source).records
    host.cli("exec", "--detach", "till", "touch", "/tmp/crash")
    wait_until(lambda: host.cli("logs", "--tail=1", "till") == "5000")
    assert [each.text for each in capture_once(host.source, known=known)] == ["first run"]


@pytest.mark.parametrize("engine_host", ["docker"], indirect=True)
@pytest.mark.parametrize("tty", ["--tty=false", "--tty"])
def test_the_lines_after_a_power_cuts_nul_bytes_are_read(host, tty):
    run(host, "till", tty, script="[ -e /tmp/ran ] && seq 30 && exit 3; touch /tmp/ran; echo earlier")
    host.cli("wait", "till")
    path = host.cli("inspect", "--format={{.LogPath}}", "till")
    host.run("sh", "-c", f"head -c 3000 /dev/zero >>{path}")
    host.cli("start", "till")
    host.cli("wait", "till")
    # The NUL bytes run into the next line, and spoil it too.
    assert [each.text.split() for each in capture_once(host.source)] == [list(map(str, range(2, 31)))]


def test_doctor_says_which_logs_can_be_read(host):
    run(host, "till")
    run(host, "db", "--log-driver=none")
    findings = check_sources(SourceSettings((host.source,), crash_logs=True))
    assert [(each.verdict, each.detail) for each in findings if each.check == "crash logs"] == [
        (
            "warning",
            "Logs that can be read: 1 of the 2 tried. default/db: its log driver, none, cannot be read.",
        )
    ]


def test_a_health_check_decides_ready_and_its_output_is_captured_once(host):
    def readiness(snapshot):
        return [columns(record)[:2] for record in snapshot.records.values()]

    check = "--health-cmd=echo login with $DB_PASSWORD failed; test -e /tmp/well"
    run(host, "till", check, "--health-interval=300ms", "--health-retries=1")
    with watching(host.source, interval=0.2, crash_logs=True) as sightings:
        sightings.until(lambda now: readiness(now) == [("0/1", "Running")])
        if host.engine == "podman":
            host.cli("healthcheck", "run", "till", check=False)
        wait_until(lambda: sightings.captured)
        host.cli("exec", "till", "touch", "/tmp/well")
        if host.engine == "podman":  # Its checks are run by systemd, which this host lacks.
            host.cli("healthcheck", "run", "till")
        sightings.until(lambda now: readiness(now) == [("1/1", "Running")])
    assert [each[1:] for each in sightings.captured] == [("till", "login with [redacted] failed")]


@pytest.mark.parametrize("engine_host", ["podman"], indirect=True)
def test_a_podman_pod_is_one_pod_even_through_dockers_socket(host):
    with watching(f"docker:{host.socket}", interval=0.2) as sightings:
        uid = host.cli("pod", "create", "--name", "shop")
        run(host, "web", "--pod", "shop")
        run(host, "db", "--pod", "shop")
        seen = sightings.until(
            lambda now: list(map(columns, now.records.values())) == [("2/2", "Running", 0)]
        )
        assert (seen.records[uid]["Name"], "podIP" in seen.records[uid]["Status"]) == ("shop", True)
        host.cli("pod", "rm", "--force", "--time=0", "shop")
        sightings.until(lambda now: not now.records and not now.error)


def test_with_no_source_the_engine_is_found_once(host):
    run(host, "till")
    done = host.podcourier("scan", "-o", "json")
    assert done.stderr.count(".sock") == 1
    assert f"found {host.engine}:/run/" in done.stderr
    assert json.loads(done.stdout) == list(read(host.source).records.values())
    assert [record["Name"] for record in json.loads(done.stdout)] == ["till"]


@pytest.mark.parametrize("engine_host", ["docker"], indirect=True)
def test_with_no_source_the_pods_of_a_runtime_that_is_not_up_yet_stay(host):
    run(host, "till")
    earlier = pod("scale")
    earlier["status"]["containerStatuses"][0]["containerID"] = "podman://4f2a"
    (host.folder / "earlier.json").write_text(json.dumps(earlier))
    state = ["--state-dir", host.folder / "edge-state"]
    once = ["edge", "--once", "--timeout", "1s", "--node", "shop", *state]
    host.podcourier(*once, "--source", f"file:{host.folder}/earlier.json", check=False)

    assert "there is no such socket" in host.podcourier(*once, check=False).stderr
    shown = host.podcourier("status", *state).stdout
    assert "scale" in shown and "till" in shown


def test_an_engine_that_stops_removes_no_row_and_is_read_again_when_it_returns(host, pipeline):
    run(host, "till")
    pipeline.start_edge(host.source)
    pipeline.shows("name, status, stale", ("till", "Running", 0))

    host.down()
    assert host.source in pipeline.source_error()
    pipeline.shows("name, status, stale", ("till", "Running", 1))
    host.up()
    pipeline.shows("name, ready, stale", ("till", 0, 0))
    assert "removed" not in pipeline.status_history("till")
