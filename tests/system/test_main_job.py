"""From a file at a site to rows in the store, with the real commands."""

import json
from functools import partial

from podcourier.link.embedded import embedded_broker
from podcourier_schemas.codec import encoding_of
from podcourier_schemas.columns import kubectl_columns
from tests.support.network.ports import free_port
from tests.support.network.subscriber import ROOT, fed_pods, retained
from tests.support.programs import podcourier, wait_for_value, wait_until
from tests.support.scripted import ScriptedSite, ask

ONE_LINE_REPORT = (
    '{"stream": "9f3c61d2", "after": 0, '
    '"records": [{"UID": "u1", "Name": "web", "Status": {"phase": "Running"}}]}'
)


def test_a_real_pod_list_shows_in_the_store_and_on_the_feed_with_kubectls_words(
    tmp_path, db, public_pods, public_rows, mosquitto, start_cloud
):
    sample = public_pods / "list-mixed-init-crashloop-2021.json"
    expected = {row["name"]: row["status"] for row in public_rows if row["file"] == sample.name}
    assert len(expected) == 6

    def on_the_feed():
        records = retained(mosquitto.port, f"{ROOT}/pods/lab/#").values()
        return {each["Name"]: kubectl_columns(each["Status"], each["Pod"]).status for each in records}

    start_cloud(db)
    flags = ["--source", f"file:{sample}", "--broker", mosquitto.url, "--state-dir", tmp_path / "state"]
    podcourier("edge", "--node", "lab", *flags, "--once")
    assert sorted(ask(db, "SELECT name, status FROM pods")) == sorted(expected.items())
    wait_for_value(on_the_feed, expected)


def test_f02_changes_made_offline_outlive_a_kill_of_the_edge(db, site, mosquitto, start_edge, start_cloud):
    mosquitto.kill()
    edge = start_edge(site)
    site.play("till", "old")
    for phase in ("Failed", "Running"):
        site.play("till", phase=phase)
    site.play(remove=["old"])
    edge.kill()

    mosquitto.start()
    start_edge(site)
    start_cloud(db)
    site.arrives_whole(db)
    phases = ask(db, "SELECT phase FROM history WHERE name = 'till' ORDER BY id")
    assert phases == [("Running",), ("Failed",), ("Running",)]


def test_a_shell_script_can_be_an_edge_and_a_bad_message_stops_nothing(db, mosquitto, start_cloud, subscribe):
    start_cloud(db)
    acks = subscribe(f"{ROOT}/down/script")
    for payload in (b"not a report", b"", b"\x78\xbb\xff\x00", b"[1]", ONE_LINE_REPORT.encode()):
        mosquitto.publish(f"{ROOT}/up/script", payload)

    ack = wait_until(acks.view)[f"{ROOT}/down/script"]
    assert (ack["stream"], ack["seq"]) == ("9f3c61d2", 1)
    assert ask(db, "SELECT node, uid, namespace, name, phase FROM pods") == [
        ("script", "u1", "default", "web", "Running")
    ]
    assert ask(db, "SELECT node, count(*) FROM rejects GROUP BY node") == [("script", 4)]


def test_each_encoding_delivers_and_is_answered_in_kind(tmp_path, store, mosquitto, start_cloud, subscribe):
    start_cloud(store)
    for encoding, answer in (("packed", "msgpack"), ("msgpack", "msgpack"), ("json", "json")):
        site = ScriptedSite(tmp_path / encoding, encoding)
        site.change("till", "scale")
        reports, acks = subscribe(f"{ROOT}/up/{encoding}"), subscribe(f"{ROOT}/down/{encoding}")
        podcourier(*site.edge_arguments(mosquitto.url), "--once", "--encoding", encoding)

        assert site.stored(store) == site.present()
        reports.catch_up()
        acks.catch_up()
        assert encoding_of(max((each.payload for each in reports.messages), key=len)) == encoding
        assert {encoding_of(each.payload) for each in acks.messages} == {answer}


def test_once_exits_75_with_all_kept_and_0_when_all_is_acknowledged(store, site, mosquitto, start_cloud):
    for step, url in enumerate([f"mqtt://127.0.0.1:{free_port()}", mosquitto.url], 1):
        site.change("till")
        done = podcourier(*site.edge_arguments(url), "--once", "--timeout", "500ms", check=False)
        assert done.returncode == 75
        assert f"Not delivered yet: {step} record" in done.stderr.splitlines()[-1]

    start_cloud(store)
    site.change("till")
    for _ in range(2):
        assert podcourier(*site.edge_arguments(mosquitto.url), "--once").stdout == ""
        assert site.history(store) == [("till", 1), ("till", 2), ("till", 3)]


def test_once_fails_on_a_missing_file_and_removes_no_pod(store, site, mosquitto, start_cloud):
    start_cloud(store)
    site.change("till")
    podcourier(*site.edge_arguments(mosquitto.url), "--once")
    site.file.unlink()

    done = podcourier(*site.edge_arguments(mosquitto.url), "--once", check=False)
    assert done.returncode == 1
    assert "no such file" in done.stderr.splitlines()[-1]
    assert site.stored(store) == site.present()
    assert "no such file" in ask(store, "SELECT source_error FROM nodes")[0][0]


def test_variables_set_every_flag_and_a_prefix_moves_every_topic(store, site, mosquitto, start, subscribe):
    everything = subscribe("#")
    site.change("till")
    shared = {"PODCOURIER_BROKER": mosquitto.url, "PODCOURIER_TOPIC_PREFIX": "acme/pods"}
    cloud = start("cloud", env=shared | {"PODCOURIER_DB": store, "PODCOURIER_LOG_FORMAT": "json"})
    at_the_site = {
        "PODCOURIER_NODE": "Shop-1",
        "PODCOURIER_SOURCE": f"file:{site.file}",
        "PODCOURIER_STATE_DIR": site.state_dir,
        "PODCOURIER_ONCE": "true",
    }
    podcourier("edge", env=shared | at_the_site)

    assert site.stored(store) == site.present()
    topics = (
        "up/shop-1",
        "down/shop-1",
        "nodes/shop-1",
        "pods/shop-1/default/till",
        "workloads/shop-1/default/till",
    )
    wait_for_value(
        lambda: {each.topic for each in everything.messages}, {f"acme/pods/v1/{t}" for t in topics}
    )
    assert "listening" in json.loads(cloud.log.splitlines()[0])["message"]
    assert "till" in podcourier("status", env=at_the_site).stdout


def test_the_embedded_broker_carries_reports_and_the_feed(store, site, start):
    port = free_port()
    url = f"mqtt://127.0.0.1:{port}"
    with embedded_broker(port):
        cloud = start("cloud", "--broker", url, "--db", store)
        edge = start(*site.edge_arguments(url))
        site.play("till", "old")
        wait_for_value(lambda: fed_pods(port, site.node), site.present())

        cloud.stop()
        site.play("till", remove=["old"])
        start("cloud", "--broker", url, "--db", store)
        wait_for_value(lambda: fed_pods(port, site.node), site.present())
        site.arrives_whole(store)

        edge.kill()
        wait_for_value(lambda: ask(store, "SELECT state FROM nodes"), [("offline",)])


def test_with_no_broker_or_database_given_the_two_find_each_other(tmp_path, site, namespace, start):
    home = {"HOME": tmp_path, "XDG_DATA_HOME": "", "XDG_STATE_HOME": ""}
    cloud = start("cloud", inside=namespace, env=home)
    cloud.wait_for_log("listening")
    site.change("till")
    run = partial(namespace.podcourier, env=home)

    assert run("edge", "--node", site.node, "--source", f"file:{site.file}", "--once").returncode == 0
    assert [pod["name"] for pod in json.loads(run("get", "pods", "-o", "json").stdout)] == ["till"]
    assert "the cloud has confirmed everything" in run("status", "--node", site.node).stdout

    second = run("cloud")
    assert second.returncode == 1
    (line,) = second.stderr.splitlines()
    assert "127.0.0.1:1883" in line and "--broker" in line
    assert cloud.stop() == 0
