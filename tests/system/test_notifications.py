"""Real clouds that are killed, or lose their broker or their store, and what their receivers hear of it."""

import time
from contextlib import closing

import pytest
from standardwebhooks import Webhook

from podcourier.cloud.store.database import read_store
from podcourier.cloud.store.schema.declaring import metadata
from tests.support.network.subscriber import retained
from tests.support.programs import podcourier, wait_for_value, wait_until
from tests.support.receivers import Answer, Hook
from tests.support.scripted import SAFE_HEARTBEAT, ask
from tests.support.servers import Postgres
from tests.support.web import Client

QUICK = ("--alert-after", "1s", "--no-feed")
DOWN = {"conditions": [{"type": "Ready", "status": "False"}]}
NOTICES = "podcourier/v1/store-failure/+"
TOKEN, SECRET = "token-4471", "c2VjcmV0IG9mIHRoZSB0ZXN0"


@pytest.fixture
def new_hook(cleanup):
    return lambda: cleanup.enter_context(Hook())


@pytest.fixture
def rules(tmp_path):
    path = tmp_path / "rules.yaml"
    path.write_text("expect: [{workload: till}]\n")
    return path


def story(hook, workload):
    return ["end" if each["ended_at"] else "start" for each in hook.incidents if each["workload"] == workload]


def assert_well_told(hook):
    """Each start is told once and before its end, and every repeat is the same."""
    bodies = {}
    for request in hook.requests:
        assert bodies.setdefault(request.headers["webhook-id"], request.body) == request.body
    told = [(each["id"], bool(each["ended_at"])) for each in hook.incidents]
    assert len(set(told)) == len(told)
    assert all((incident, False) in told[:at] for at, (incident, is_end) in enumerate(told) if is_end)


def test_kills_a_failing_receiver_and_a_dead_broker_lose_nothing(
    tmp_path, store, site, rules, mosquitto, new_hook, start_cloud, start_edge
):
    steady, failing, added = new_hook(), new_hook(), new_hook()
    (tmp_path / "secret").write_text(SECRET)
    (tmp_path / "urls").write_text(f"{failing.url}/{TOKEN}\n")
    variables = {"PODCOURIER_NOTIFY": f"{steady.url}?{TOKEN} @{tmp_path / 'urls'}", "PODCOURIER_PING_URL": ""}
    web, clouds = Client(), []

    def restart():
        for cloud in clouds:
            cloud.kill()
        flags = ("--rules", rules, "--notify-secret-file", tmp_path / "secret", "--http", web.address)
        clouds.append(start_cloud(store, *flags, *QUICK, env=variables))

    site.change("till")
    restart()
    start_edge(site, heartbeat=SAFE_HEARTBEAT)
    site.converges(store)
    failing.answer = Answer(503, {"Retry-After": 1})
    steady.answering.clear()
    site.play("till", **DOWN)
    wait_until(lambda: ask(store, "SELECT id FROM incidents WHERE workload = 'till'"))
    restart()  # While the start is gathered.
    wait_until(lambda: steady.requests and failing.requests)
    restart()  # While one receiver has not answered, and the other waits for a retry.
    steady.answering.set()
    site.play("till")
    wait_for_value(lambda: story(steady, "till"), ["start", "end"])
    assert steady.requests[0].body == steady.requests[1].body

    [part] = wait_until(lambda: {each["workload"] for each in steady.incidents if each["kind"] == "cloud"})
    metrics = web.metrics()
    assert metrics[f"part_up {part}"] == 0
    doctor = podcourier("doctor", "cloud", "--db", store, "--broker", mosquitto.url, check=False)
    assert f"Cannot notify {part.removeprefix('receiver ')}" in doctor.stdout

    mosquitto.kill()
    wait_for_value(lambda: story(steady, "broker"), ["start"])
    rules.write_text(f"{rules.read_text()}notify: [{{url: '{added.url}', kinds: [cloud]}}]\n")
    wait_for_value(lambda: story(added, "broker"), ["start"])
    failing.answer = Answer()
    mosquitto.start()
    for hook in (steady, failing, added):
        wait_for_value(lambda hook=hook: story(hook, "broker"), ["start", "end"])
        assert_well_told(hook)
    wait_for_value(lambda: story(steady, part), ["start", "end"])
    assert (story(failing, "till"), story(failing, part), story(added, "till")) == (["start", "end"], [], [])
    assert ask(store, "SELECT workload FROM incidents WHERE notified_at IS NULL AND muted_by IS NULL") == []

    Webhook(SECRET).verify(failing.requests[-1].body, dict(failing.requests[-1].headers))
    with closing(read_store(store)) as database, database.reading() as connection:
        stored = [connection.execute(table.select()).all() for table in metadata.tables.values()]
    assert TOKEN not in repr([stored, metrics, doctor.stdout, [cloud.log for cloud in clouds]])


def test_a_group_tells_once_through_the_kill_of_its_leader_and_of_postgres_and_then_of_all_members(
    site, rules, mosquitto, new_hook, start_cloud, start_edge, cleanup
):
    postgres, hook, switches = Postgres(), new_hook(), [new_hook() for _ in range(3)]
    cleanup.callback(postgres.remove)
    db, web = postgres.new_database(), Client()

    def join(switch, *flags):
        notify = ("--notify", hook.url, "--ping-url", switch.url, "--rules", rules)
        return start_cloud(db, "--group", "main", *notify, *QUICK, *flags)

    site.change("till")
    leader = join(switches[0], "--http", web.address)
    start_edge(site, heartbeat=SAFE_HEARTBEAT)
    wait_until(lambda: web.metrics().get("leading notifier"))
    members = [join(switch) for switch in switches[1:]]
    site.converges(db)
    hook.answering.clear()
    site.play("till", **DOWN)
    wait_until(lambda: hook.requests)
    leader.kill()
    hook.answering.set()
    site.play("till")
    wait_for_value(lambda: story(hook, "till"), ["start", "end"])
    assert hook.requests[0].body == hook.requests[1].body

    wait_until(lambda: all(switch.requests for switch in switches))
    postgres.crash()
    wait_for_value(lambda: story(hook, "store"), ["start"])
    for member in members:
        member.wait_for_log("store fails")
    pings = len(switches[2].requests)
    wait_until(lambda: any(each["settled"] for each in retained(mosquitto.port, NOTICES).values()))
    for member in members:
        member.kill()
    postgres.start()
    back_at = time.monotonic()
    join(switches[2])
    wait_for_value(lambda: story(hook, "store"), ["start", "end"])
    assert wait_until(lambda: switches[2].requests[pings:])[0].at > back_at
    assert_well_told(hook)
    wait_for_value(lambda: retained(mosquitto.port, NOTICES), {})
    told = ask(db, "SELECT id, workload FROM incidents WHERE notified_at IS NOT NULL ORDER BY started_at")
    assert told == [(each["id"], each["workload"]) for each in hook.incidents if each["ended_at"]]
    assert [workload for _, workload in told] == ["till", "store"]


@pytest.mark.parametrize(
    ("flag", "url"),
    [
        ("--notify", f"http://127.0.0.1:port/{TOKEN}"),
        ("--ping-url", f"ftp://127.0.0.1/{TOKEN}"),
        ("--dashboard-url", f"http://me:{TOKEN}@127.0.0.1"),
    ],
)
def test_a_bad_url_is_refused_by_its_flag_and_is_not_shown(store, flag, url, mosquitto):
    done = podcourier("cloud", "--db", store, "--broker", mosquitto.url, flag, url, check=False)
    assert done.returncode == 2 and flag in done.stderr and TOKEN not in done.stderr
