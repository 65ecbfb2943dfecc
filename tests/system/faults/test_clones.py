"""Two machines under one name."""

import shutil
import signal

import pytest

from tests.support.network.subscriber import ROOT
from tests.support.programs import podcourier, wait_for_value, wait_until
from tests.support.scripted import ScriptedSite, ask


@pytest.mark.parametrize("state", ["separate", "copied"])
def test_f10_one_of_two_machines_holds_the_name_until_it_goes(
    state, tmp_path, store, site, mosquitto, relay, start_edge, start_cloud, subscribe
):
    cloud = start_cloud(store)
    twin = ScriptedSite(tmp_path / "twin", site.node)
    site.change("till")
    podcourier(*site.edge_arguments(mosquitto.url), "--once")
    if state == "copied":
        shutil.copytree(site.state_dir, twin.state_dir)
    twin.change("scale")
    edges = {each: start_edge(each, via=relay, heartbeat="2s") for each in (site, twin)}

    wait_for_value(lambda: ask(store, "SELECT state FROM nodes"), [("conflict",)])
    cloud.wait_for_log("two machines report under this name")
    (refused,) = wait_until(lambda: [each for each in edges if each.status()["link"] == "refused"])
    (holder,) = edges.keys() - {refused}
    assert "Give each machine its own --node" in edges[refused].log
    holder.converges(store)

    history = holder.history(store)
    refused.play("unheard")
    holder.play("heard")
    holder.converges(store)
    subscribe(f"{ROOT}/down/{site.node}").wait_for_more(3)
    assert holder.history(store) == [*history, ("heard", 2)]
    assert relay.connections == 2

    edges[holder].stop()
    refused.converges(store)
    wait_for_value(lambda: ask(store, "SELECT state FROM nodes"), [("online",)])


def test_late_answers_to_an_earlier_connection_are_not_taken_for_a_twin(
    store, site, start_edge, start_cloud, subscribe
):
    edge, cloud = start_edge(site, heartbeat="100ms"), start_cloud(store)
    site.play("till")
    wait_for_value(lambda: site.status()["backlog"], 0)
    reports = subscribe(f"{ROOT}/up/{site.node}")
    cloud.send_signal(signal.SIGSTOP)
    reports.wait_for_more(5)
    edge.kill()
    edge = start_edge(site, heartbeat="1h")
    reports.wait_for_more(2)  # One of them may be the will.
    cloud.send_signal(signal.SIGCONT)

    site.play("till")
    site.arrives_whole(store)
    wait_for_value(lambda: site.status()["backlog"], 0)
    assert "sending every pod's status again" not in edge.log
    assert ask(store, "SELECT * FROM node_history WHERE reason LIKE '%gap'") == []
