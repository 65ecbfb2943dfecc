"""An incident's topic: its row while it is open, once more at its end, and then nothing."""

import json

import pytest

from podcourier.cloud.feed import audit
from podcourier.cloud.notify.store_failure.rows import reserve_id
from podcourier.cloud.store.schema.incident_tables import incident_rows
from podcourier_schemas.times import EPOCH
from tests.support.network.relay import Relay
from tests.support.network.subscriber import ROOT, Subscriber, retained
from tests.support.programs import wait_for_value
from tests.support.samples.incidents import add_incident, change_incident
from tests.support.samples.sites import rows

pytestmark = pytest.mark.slow
INCIDENTS = f"{ROOT}/incidents"
POSITION = "SELECT value FROM settings WHERE name LIKE '%incidents'"


@pytest.fixture
def heard(mosquitto):
    """What a subscriber has been sent for an id."""
    with Subscriber(mosquitto.port, f"{INCIDENTS}/#") as subscriber:

        def of(incident_id):
            topic = f"{INCIDENTS}/{incident_id}"
            sent = [json.loads(each.payload or "null") for each in subscriber.messages if each.topic == topic]
            return [
                ("ended" if row["ended_at"] else row["muted_by"] or "open") if row else "empty"
                for row in sent
            ]

        yield of


def test_each_change_goes_out_once_and_an_end_empties_the_topic(database, mosquitto, lead, heard):
    add_incident(database, "node-offline", "shop-1", 10, 20)
    add_incident(database, "cloud", None, 30, cause="a receiver fails")
    lead(mosquitto, database)
    row = {
        "id": 2,
        "kind": "cloud",
        "started_at": "1970-01-01T00:00:30Z",
        "cause": "a receiver fails",
        "offline": False,
    }
    row |= dict.fromkeys(("node", "namespace", "workload", "ended_at", "muted_by", "notified_at"))
    wait_for_value(lambda: retained(mosquitto.port, f"{INCIDENTS}/#"), {f"{INCIDENTS}/2": row})
    change_incident(database, 2, muted_by="muted")
    add_incident(database, "workload-down", "shop-1", 11, 12, offline=True)
    wait_for_value(lambda: heard(3), ["ended", "empty"])
    change_incident(database, 2, ended=40)
    wait_for_value(
        lambda: [*map(heard, (1, 2, 3))], [[], ["open", "muted", "ended", "empty"], ["ended", "empty"]]
    )
    assert retained(mosquitto.port, f"{INCIDENTS}/#") == {}


def test_an_end_goes_out_though_no_cloud_ran_and_the_broker_lost_the_start(
    sqlite_database, mosquitto, lead, heard
):
    for node in ("lost", "kept", "still-open"):
        add_incident(sqlite_database, "node-offline", node, 10)
    first = lead(mosquitto)
    wait_for_value(lambda: heard(3), ["open"])
    first.close()
    with Subscriber(mosquitto.port) as other:
        other.publish(f"{INCIDENTS}/1", b"", retain=True)
        other.catch_up()
    for incident_id in (1, 2):
        change_incident(sqlite_database, incident_id, ended=20)
    add_incident(sqlite_database, "node-offline", "brief", 10, 20)
    lead(mosquitto)
    wait_for_value(
        lambda: [*map(heard, (1, 2, 3, 4))],
        [["open", "empty", "ended", "empty"], ["open", "ended", "empty"], ["open"], ["ended", "empty"]],
    )


def test_a_failure_of_the_store_goes_out_though_its_id_is_older_than_the_feeds_position(
    database, mosquitto, lead, heard
):
    reserved = reserve_id(database)
    add_incident(database, "node-offline", "shop-1", 10)
    lead(mosquitto, database)
    wait_for_value(lambda: heard(2), ["open"])
    with database.writing() as connection:
        row = {"id": reserved, "kind": "cloud", "started_at": EPOCH, "ended_at": EPOCH, "offline": False}
        connection.execute(incident_rows.insert().values(row | {"start_told": False}))
    wait_for_value(lambda: heard(reserved), ["ended", "empty"])


def test_an_end_that_was_written_to_a_dead_link_goes_out_again(
    sqlite_database, mosquitto, lead, heard, cleanup
):
    relay = cleanup.enter_context(Relay(mosquitto.port))
    add_incident(sqlite_database, "node-offline", "shop-1", 10)
    leader = lead(relay)
    wait_for_value(lambda: rows(sqlite_database, POSITION), [("[1,[],[1]]",)])
    relay.stall()
    change_incident(sqlite_database, 1, ended=20)
    wait_for_value(lambda: leader.stats.feed_messages, 3)
    relay.cut()
    relay.restore()
    wait_for_value(lambda: heard(1)[-2:], ["ended", "empty"])


def test_the_audit_repairs_what_others_wrote_or_emptied(sqlite_database, mosquitto, lead, monkeypatch):
    monkeypatch.setattr(audit, "_FIRST_PAUSE_S", 0.5)
    for node in "abc":
        add_incident(sqlite_database, "node-offline", node, 10)
    leader = lead(mosquitto)
    wait_for_value(lambda: len(retained(mosquitto.port, f"{INCIDENTS}/#")), 3)
    right, wrong = (
        retained(mosquitto.port, f"{INCIDENTS}/#"),
        {1: b"", 2: {"id": 2}, 9: {"id": 9}, "x y": b"1"},
    )
    with Subscriber(mosquitto.port) as other:
        for level, payload in wrong.items():
            other.publish(f"{INCIDENTS}/{level}", payload, retain=True)
        other.catch_up()
    wait_for_value(lambda: retained(mosquitto.port, f"{INCIDENTS}/#"), right)
    assert leader.stats.feed_messages == len(right) + len(wrong)
