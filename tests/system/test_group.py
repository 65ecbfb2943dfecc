"""Several `cloud --group` on one Postgres."""

import json
import signal

import psycopg
import pytest

from podcourier.link.embedded import embedded_broker
from podcourier_schemas import encode
from tests.support.network.ports import free_port
from tests.support.network.relay import Relay
from tests.support.network.subscriber import ROOT, fed_pods
from tests.support.programs import wait_for_value, wait_until
from tests.support.samples.sites import record
from tests.support.scripted import SAFE_HEARTBEAT, ScriptedSite, ask
from tests.support.web import Client


@pytest.fixture
def db(postgres):
    return postgres.new_database()


class Member:
    def __init__(self, start_cloud, db, *flags):
        self._client = Client()
        self.process = start_cloud(db, "--group", "main", "--http", self._client.address, *flags)

    def metric(self, name):
        return self._client.metrics().get(name, 0)

    def leads(self, job):
        return self.metric(f"leading {job}") == 1


def test_any_member_can_be_killed_and_another_takes_over(
    tmp_path, db, mosquitto, control_plane, start_edge, start_cloud
):
    def join():
        return Member(start_cloud, db, "--kubeconfig", control_plane.kubeconfig, "--create-nodes")

    def mirrored():
        pods = json.loads(control_plane.kubectl("get", "pods", "-n", "podcourier", "-o", "json"))["items"]
        return {
            (pod["spec"]["nodeName"], pod["metadata"]["name"].split("-")[0]): container["restartCount"]
            for pod in pods
            for container in pod["status"].get("containerStatuses", ())
        }

    def step(**details):
        for site in fleet:
            site.play("till", "scale", **details)

    def all_agree():
        for site in fleet:
            site.arrives_whole(db)
            wait_for_value(lambda site=site: fed_pods(mosquitto.port, site.node), site.present())
        wait_for_value(mirrored, {(s.node, name): n for s in fleet for name, n in s.present().items()})

    fleet = [ScriptedSite(tmp_path / node, node) for node in ("shop-1", "shop-2")]
    for site in fleet:
        site.change("old")
        start_edge(site)
    leader = join()
    wait_until(lambda: leader.leads("feed") and leader.leads("forwarder"))
    follower, survivor = join(), join()
    step()
    all_agree()
    for member in (follower, survivor):
        wait_until(lambda member=member: member.metric("reports_total"))
        assert member.metric("feed_messages_total") == member.metric("forward_writes_total") == 0

    for victim, removed in ((follower, []), (leader, ["old"])):
        step()
        victim.process.kill()
        step(remove=removed)
        all_agree()
    assert survivor.leads("feed") and survivor.leads("forwarder")


def test_a_frozen_leader_is_replaced_and_steps_down_when_it_wakes(
    db, site, mosquitto, start_edge, start_cloud
):
    start_edge(site)
    leader = Member(start_cloud, db)
    wait_until(lambda: leader.leads("feed"))
    other = Member(start_cloud, db)
    site.play("till", "old")
    wait_for_value(lambda: fed_pods(mosquitto.port, site.node), site.present())

    leader.process.send_signal(signal.SIGSTOP)
    site.play("till", remove=["old"])
    wait_until(lambda: other.leads("feed"))
    site.arrives_whole(db)
    wait_for_value(lambda: fed_pods(mosquitto.port, site.node), site.present())

    leader.process.send_signal(signal.SIGCONT)
    wait_until(lambda: not leader.leads("feed"))
    site.play("till")
    site.arrives_whole(db)
    wait_for_value(lambda: fed_pods(mosquitto.port, site.node), site.present())


def test_a_member_that_freezes_in_a_transaction_holds_up_no_report(db, mosquitto, start_cloud):
    """Each report is sent once, so one that went to the frozen member or timed out on its lock would be missed."""

    def report(after):
        records = [record("till", restarts=after)]
        mosquitto.publish(f"{ROOT}/up/shop", encode({"stream": "s", "after": after, "records": records}))

    def is_stored(count):
        wait_for_value(lambda: ask(db, "SELECT count(*) FROM history"), [(count,)])

    patient = "?options=-c%20idle_in_transaction_session_timeout%3D5min"  # Else the server may be the first.
    frozen = start_cloud(db + patient, "--group", "main", "--no-feed")
    report(0)
    is_stored(1)
    with psycopg.connect(db) as holder:  # Its lock keeps the member at a known statement.
        holder.execute("LOCK history_rows IN SHARE MODE")
        report(1)
        # The member's check of the store waits for this lock too, but holds no row.
        inserting = "datname = current_database() AND query LIKE 'INSERT INTO history_rows%'"
        wait_until(
            lambda: ask(
                db, f"SELECT pid FROM pg_stat_activity WHERE {inserting} AND wait_event_type = 'Lock'"
            )
        )
        frozen.send_signal(signal.SIGSTOP)
    other = start_cloud(db, "--group", "main", "--no-feed")
    other.wait_for_log("takes every report")
    for after in range(1, 5):
        report(after)
        is_stored(after + 1)
    other.wait_for_log("ended the transaction of a silent member")

    frozen.send_signal(signal.SIGCONT)
    other.wait_for_log("takes only its share again")
    other.kill()
    wait_until(lambda: report(5) or ask(db, "SELECT count(*) FROM history") == [(6,)])


def test_a_member_that_cannot_reach_the_database_takes_no_reports(
    db, postgres, mosquitto, start_cloud, cleanup
):
    """Each report is sent once, so one that went to the member that is cut off would be missed."""

    def report(node):
        mosquitto.publish(f"{ROOT}/up/{node}", encode({"stream": "s", "after": 0}))

    cable = cleanup.enter_context(Relay(postgres.port))
    cut_off = start_cloud(db.replace(f":{postgres.port}/", f":{cable.port}/"), "--group", "main", "--no-feed")
    other = start_cloud(db, "--group", "main", "--no-feed")
    cable.cut()
    cut_off.wait_for_log("leaves its reports to the group")
    for number in range(6):
        report(f"shop-{number}")
    wait_for_value(lambda: ask(db, "SELECT count(*) FROM nodes"), [(6,)])

    other.kill()
    cable.restore()
    wait_until(lambda: report("last") or ask(db, "SELECT count(*) FROM nodes") == [(7,)])


def test_a_broker_that_grants_share_and_delivers_nothing_is_named(db, site, start_edge, start_cloud):
    port = free_port()
    with embedded_broker(port), Relay(port) as broker:
        members = [start_cloud(db, "--group", "main", via=broker) for _ in range(2)]
        for member in members:
            assert f"{broker.url} delivers nothing on a shared subscription" in member.log
        start_edge(site, via=broker, heartbeat=SAFE_HEARTBEAT)
        for _ in range(3):
            site.play("till")
            site.arrives_whole(db)
        assert ask(db, "SELECT state FROM nodes") == [("online",)]
