"""A real Alertmanager routes, inhibits, tells and resolves our alerts."""

import pytest

from podcourier.cloud.notify.receivers import open_receiver
from tests.support.programs import wait_until
from tests.support.receivers import Alertmanager, Hook
from tests.support.samples.messages import ago, crash, incident, message


@pytest.fixture(scope="module")
def pager():
    with Hook() as hook:
        yield hook


@pytest.fixture(scope="module")
def alertmanager(pager, tmp_path_factory):
    north = {"matchers": ["region=north", "site_kind=shop"], "receiver": "north"}
    timing = {"group_by": ["..."], "group_wait": "50ms", "group_interval": "100ms"}
    config = {
        "route": {"receiver": "nobody", "routes": [north], **timing},
        "receivers": [{"name": "nobody"}, {"name": "north", "webhook_configs": [{"url": pager.url}]}],
        "inhibit_rules": [
            {"source_matchers": ["kind=node-offline"], "target_matchers": ["workload=~.+"], "equal": ["node"]}
        ],
    }
    with Alertmanager(tmp_path_factory.mktemp("alertmanager"), config) as server:
        yield server


@pytest.fixture
def send(alertmanager):
    receiver = open_receiver(alertmanager.url + "/")

    def send(*incidents, **options):
        assert receiver.send(message(*incidents, **options)) == ("delivered", None, None)

    return send


def told(pager, node, status):
    alerts = [alert for request in list(pager.requests) for alert in request.json["alerts"]]
    return [each for each in alerts if each["labels"]["node"] == node and each["status"] == status]


def test_an_incident_is_routed_by_its_sites_labels_kept_by_repeats_and_resolved(send, alertmanager, pager):
    down = incident(node="shop-1", cause="<!channel> exited", log="panic: locked")
    down["labels"] |= {"example.com/tier": "gold", "24h": "yes", "node": "other"}
    send(down)
    (alert,) = wait_until(lambda: told(pager, "shop-1", "firing"))
    assert alert["labels"] == {
        "alertname": "PodcourierWorkloadDown",
        "severity": "warning",
        "kind": "workload-down",
        "node": "shop-1",
        "namespace": "default",
        "workload": "till",
        "incident": str(down["id"]),
        "region": "north",
        "site_kind": "shop",
        "example_com_tier": "gold",
        "site_24h": "yes",
        "site_node": "other",
    }
    assert (alert["annotations"]["summary"], alert["generatorURL"]) == ("till is down at shop-1", down["url"])
    assert "panic: locked" in alert["annotations"]["description"]
    assert "<!" not in alert["annotations"]["description"]

    (before,) = alertmanager.alerts("node=shop-1")
    send(down)
    (after,) = alertmanager.alerts("node=shop-1")
    assert after["endsAt"] > before["endsAt"]

    send(down | {"ended_at": ago(1)})
    wait_until(lambda: told(pager, "shop-1", "resolved"))
    assert alertmanager.alerts("node=shop-1") == []


def test_a_silent_site_can_inhibit_its_workloads(send, alertmanager):
    send(incident("node-offline", "shop-2"), incident(node="shop-2"), incident(node="shop-3"))
    inhibited = wait_until(lambda: alertmanager.alerts("--inhibited", "node=~shop-[23]"))
    assert [(each["labels"]["node"], each["labels"]["kind"]) for each in inhibited] == [
        ("shop-2", "workload-down")
    ]


def test_what_began_and_ended_offline_is_told_and_will_resolve_by_itself(send, alertmanager, pager):
    send(incident("crash-loop", "shop-4", started=90, ended=60, offline=True), occasion="return")
    (alert,) = wait_until(lambda: told(pager, "shop-4", "firing"))
    assert alert["labels"]["offline"] == "true"
    assert "kept crashing at shop-4 for 30 min" in alert["annotations"]["summary"]


def test_a_returning_sites_crash_is_told_as_an_alert_of_its_own(send, pager):
    crashes = [crash("scale", 50, "no device", "shop-6")]
    send(incident("node-offline", "shop-6", started=60, ended=2, crashes=crashes), occasion="return")
    (alert,) = wait_until(lambda: told(pager, "shop-6", "firing"))
    assert (alert["labels"]["alertname"], alert["labels"]["container"]) == ("PodcourierCrash", "scale")
    assert alert["annotations"]["summary"] == "While offline, scale crashed at shop-6"
    assert "no device" in alert["annotations"]["description"]


def test_a_late_outage_is_told_and_what_it_inhibits_outlasts_it(send, alertmanager, pager):
    outage = incident("node-offline", "shop-7", started=60, ended=2, late=True)
    send(outage, incident(node="shop-7", started=50, ended=40, offline=True), occasion="return")
    wait_until(lambda: told(pager, "shop-7", "firing"))
    (inhibited,) = wait_until(lambda: alertmanager.alerts("--inhibited", "node=shop-7"))
    (firing,) = alertmanager.alerts("node=shop-7")
    assert inhibited["endsAt"] > firing["endsAt"]


def test_a_name_is_a_label_as_it_is_unless_it_has_markup(send, alertmanager):
    send(incident(node="shop-5", workload="getty@tty1"), incident(node="shop-5", workload="a@everyone"))
    names = {alert["labels"]["workload"] for alert in alertmanager.alerts("node=shop-5")}
    assert names == {"getty@tty1", "a@\u200beveryone"}


def test_a_failure_of_the_store_is_resolved_by_the_row_that_it_later_gets(send, alertmanager):
    failure = incident("cloud", workload="store")
    send(failure | {"id": None})
    assert len(alertmanager.alerts("kind=cloud", "severity=critical")) == 1
    send(failure | {"ended_at": ago(1)})
    assert alertmanager.alerts("kind=cloud") == []


def test_a_test_message_is_an_alert_of_its_own(send, alertmanager):
    send(occasion="test")
    assert len(alertmanager.alerts("alertname=PodcourierTest")) == 1


@pytest.mark.parametrize("ending", ["", "/#/alerts?silenced=false", "/api/v2", "/api/v2/alerts/"])
def test_its_address_may_be_copied_from_a_browser_or_from_another_client(ending, alertmanager):
    assert open_receiver(alertmanager.url + ending).send(message(occasion="test")).outcome == "delivered"
