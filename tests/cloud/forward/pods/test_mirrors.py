"""A mirror's whole life."""

import random

import pytest

from tests.cloud.forward.records import DELETING, RUNNING, with_pod, with_status
from tests.cloud.forward.rig import condition, uid_of
from tests.support.programs import wait_for_value, wait_until
from tests.support.samples.sites import record, removal, rows


def test_a_pod_gets_a_mirror_that_follows_it_and_goes_with_it(rig, cluster):
    site = rig.site()
    rig.start()
    site.report(record("pos", namespace="shop", labels={"app": "pos"}))
    rig.settle(site)
    mirror = cluster.mirror(site.node, "uid-pos")
    assert mirror["metadata"]["name"].startswith(f"pos-{site.node}-")
    assert mirror["metadata"]["labels"] == {"podcourier/node": site.node, "podcourier/namespace": "shop"}
    assert cluster.table(site.node) == {"uid-pos": RUNNING}

    site.report(record("pos", namespace="shop", waiting="CrashLoopBackOff", restarts=3))
    wait_for_value(lambda: cluster.table(site.node), {"uid-pos": ("0/1", "CrashLoopBackOff", 3)})
    assert uid_of(cluster.again(mirror)) == uid_of(mirror)

    site.report(removal("pos", namespace="shop"))
    wait_for_value(lambda: cluster.pods_on(site.node), [])
    wait_for_value(lambda: rows(rig.database, "SELECT * FROM forward_rows"), [])


def test_a_field_that_leaves_the_status_leaves_the_mirror(rig, cluster):
    site = rig.site()
    rig.start()
    site.report(with_status(record("pos"), reason="Odd", podIP="10.0.0.2", hostIP="10.1.0.1"))
    rig.settle(site)
    site.report(with_status(record("pos"), hostIP="10.1.0.2"))
    rig.settle(site)
    status = cluster.mirror(site.node, "uid-pos")["status"]
    assert status.keys() == {"phase", "conditions", "containerStatuses", "hostIP", "hostIPs", "qosClass"}
    assert status["hostIPs"] == [{"ip": "10.1.0.2"}]


def test_once_converged_nothing_is_written_even_after_a_restart(rig, cluster, writes):
    rewritten = with_status(
        record("pos"),
        qosClass="Guaranteed",
        startTime="2026-01-01T03:00:00.123456+03:00",
        podIP="10.0.0.2",
        fromTheFuture={"a": 1},
        resourceClaimStatuses=[{"name": "gpu"}],
        message="",
    )
    quantities = [
        "0.5",
        "1.5Gi",
        "1024Mi",
        "1000Mi",
        "1e3",
        "2000m",
        "0.0001",
        "1500",
        "0",
        "0.5Ki",
        2,
        "12E",
    ]
    limits = {f"example.com/r{n}": quantity for n, quantity in enumerate(quantities)}
    rewritten["Status"]["containerStatuses"][0] |= {
        "resources": {"limits": limits},
        "user": {"linux": {"uid": 0, "gid": 0}},
        "lastState": {"terminated": {"exitCode": 0, "startedAt": None, "finishedAt": "0001-01-01T00:00:00Z"}},
    }
    site = rig.site()
    site.report(rewritten, addresses=["192.0.2.7"])
    rig.start()
    rig.settle(site)
    rig.catch_up()
    settled = writes(site.node)
    assert len([write for write in settled if "status of pod" in write]) == 1
    stored = cluster.mirror(site.node, "uid-pos")["status"]["containerStatuses"][0]["resources"]["limits"]
    assert [stored[f"example.com/r{n}"] for n in range(4)] == ["500m", "1536Mi", "1Gi", "1000Mi"]

    rig.stop()
    rig.start()
    rig.catch_up()
    assert writes(site.node) == settled


def test_a_mirror_is_replaced_when_a_patch_cannot_reach_the_new_status(rig, cluster):
    running = with_pod(record("job"), restartPolicy="Never")
    ended = [{"name": "app", "state": {"terminated": {"exitCode": 1, "reason": "Error"}}}]
    site = rig.site()
    rig.start()
    site.report(with_status(running, containerStatuses=ended))
    rig.settle(site)
    first = cluster.mirror(site.node, "uid-job")
    assert first["spec"]["restartPolicy"] == "Never"

    site.report(running)
    rig.settle(site)
    assert cluster.table(site.node) == {"uid-job": RUNNING}
    assert uid_of(cluster.again(first)) != uid_of(first)

    site.report(record("job", image="shop/pos:2"))
    rig.settle(site)
    assert cluster.again(first)["spec"]["containers"][0]["image"] == "shop/pos:2"


def test_a_mirror_is_terminating_while_its_pod_is(rig, cluster):
    site = rig.site()
    rig.start()
    site.report(with_pod(record("pos"), DELETING))
    rig.settle(site)
    mirror = cluster.mirror(site.node, "uid-pos")
    rig.catch_up()
    assert cluster.table(site.node) == {"uid-pos": ("1/1", "Terminating", 0)}
    assert uid_of(cluster.again(mirror)) == uid_of(mirror)
    site.report(removal("pos"))
    wait_for_value(lambda: cluster.pods_on(site.node), [])


def test_one_pods_refusal_holds_up_nothing_else(rig):
    site = rig.site()
    rig.start()
    site.report(with_status(record("bad"), podIP="not-an-ip"), record("good"))
    rig.settle(site, bad="blocked")
    assert "not-an-ip" in rig.error(site, "uid-bad")
    assert rig.stats.problems["forwarder"] is None
    site.report(record("bad"))
    rig.settle(site)
    assert rig.error(site, "uid-bad") == ""


def test_a_refusal_is_tried_again_with_no_word_from_the_site(rig, cluster):
    cluster.add_namespace(rig.namespace)
    cluster.kubectl("-n", rig.namespace, "create", "quota", "none", "--hard=pods=0")
    quota = f"/api/v1/namespaces/{rig.namespace}/resourcequotas/none"
    wait_until(lambda: cluster.call("GET", quota)["status"])
    site = rig.site()
    rig.start()
    site.report(record("pos"))
    rig.settle(site, pos="blocked")
    assert "exceeded quota" in rig.error(site, "uid-pos")
    cluster.call("DELETE", quota)
    rig.settle(site)


def test_a_pod_that_is_no_mirror_is_never_replaced(rig, cluster):
    site = rig.site()
    rig.start()
    site.report(record("pos"))
    rig.settle(site)
    name = cluster.mirror(site.node, "uid-pos")["metadata"]["name"]
    site.report(removal("pos"))
    wait_for_value(lambda: cluster.pods_on(site.node), [])
    squatter = cluster.add_pod(rig.namespace, name, site.node)
    site.report(record("pos"))
    rig.settle(site, pos="blocked")
    assert cluster.again(squatter) == squatter

    cluster.call("DELETE", cluster.path_of(squatter))
    site.report_live()
    wait_for_value(lambda: cluster.table(site.node), {"uid-pos": RUNNING})


def test_mirrors_orphaned_while_the_forwarder_was_away_are_collected(rig, cluster):
    def places():
        return [(p["metadata"]["namespace"], p["metadata"]["name"][:4]) for p in cluster.pods_on(site.node)]

    site = rig.site()
    rig.start()
    site.report(record("gone"), record("kept"))
    rig.settle(site)
    rig.stop()
    site.report(removal("gone"))
    rig.start(mirror_namespace=f"{rig.namespace}-2")
    wait_for_value(places, [(f"{rig.namespace}-2", "kept")])
    wait_for_value(lambda: rows(rig.database, "SELECT uid FROM forward_rows"), [("uid-kept",)])


@pytest.mark.parametrize("keep_namespaces", [False, True])
def test_any_text_makes_valid_names(rig, cluster, keep_namespaces):
    texts = [
        "pos_db_1",
        "POS",
        "pos",
        "..",
        "-",
        "a..b",
        "a.-b",
        "x" * 253,
        "Kasse №1 😀",
        "?a=b%2F&",
        " ",
        "İ",
    ]
    site = rig.site(f"{rig.namespace}.{'n' * 238}")
    records = []
    for n, text in enumerate(texts):
        containers = [{"name": text, "image": " "}, {"name": text}, {}]
        pod = with_pod(
            record(text, uid=text, namespace=text), containers=containers, initContainers=containers[:1]
        )
        records.append(pod if n % 2 else {"UID": text, "Name": text, "Namespace": text, "Status": {}})
    rig.start(keep_namespaces=keep_namespaces)
    site.report(*records)
    rig.settle(site)
    assert cluster.table(site.node).keys() == set(texts)


def test_f16_the_mirror_ends_on_the_newest_and_never_steps_back(rig, cluster):
    site, rng, seen = rig.site(), random.Random(16), []
    rig.start()
    site.report(record("pos"))
    rig.settle(site)
    reports = [
        {"stream": "s1", "after": n, "conn": "c1", "records": [record("pos", restarts=n)]}
        for n in range(1, 101)
    ]
    while site.seq < 101:  # As an edge does, send again what was not acknowledged.
        window = reports[max(site.seq - 4, 0) : site.seq + 6] * 2
        for report in rng.sample(window, len(window)):
            site.seq = site.send(report)["seq"]
        seen.append(cluster.table(site.node)["uid-pos"][2])
    rig.settle(site)
    seen.append(cluster.table(site.node)["uid-pos"][2])
    assert seen == sorted(seen) and seen[-1] == 100
    assert rows(rig.database, "SELECT restarts FROM history ORDER BY id") == [(n,) for n in range(101)]


def test_f17_the_mirror_follows_the_new_pod_of_a_name(rig, cluster):
    site = rig.site()
    rig.start()
    site.report(record("pos", uid="uid-old"))
    rig.settle(site)
    site.report(record("pos", uid="uid-new", restarts=1))
    rig.settle(site, old="blocked")
    mirror = cluster.mirror(site.node, "uid-new")

    site.report(record("pos", uid="uid-old", waiting="Error"))
    rig.catch_up()
    site.report(removal("pos", uid="uid-old"))
    rig.catch_up()
    assert cluster.pods_on(site.node) == [mirror]
    assert condition(mirror)["status"] == "True"
    histories = rows(
        rig.database, "SELECT uid, count(*) FROM history WHERE name = 'pos' GROUP BY uid ORDER BY uid"
    )
    assert histories == [("uid-new", 1), ("uid-old", 3)]


def test_f05_a_node_left_empty_loses_its_mirrors_and_a_late_copy_revives_none(rig, cluster):
    site = rig.site()
    rig.start()
    site.report(record("offline"), record("stopped"))
    rig.settle(site)
    site.bye()
    site.report(removal("offline"))
    wait_for_value(lambda: cluster.table(site.node), {"uid-stopped": RUNNING})

    site.send({"stream": "s2", "replaces": "s1", "after": 0, "conn": "c2", "live": True})
    wait_for_value(lambda: cluster.pods_on(site.node), [])
    site.send({"stream": "s1", "after": 0, "conn": "c1", "records": [record("offline"), record("stopped")]})
    rig.catch_up()
    assert cluster.pods_on(site.node) == []


@pytest.mark.parametrize("keep_namespaces", [False, True])
def test_f22_one_name_in_three_namespaces_is_three_mirrors(rig, cluster, keep_namespaces):
    def shown():
        restarts = cluster.table(site.node)
        return {
            (
                mirror["metadata"]["namespace"],
                mirror["metadata"]["labels"]["podcourier/namespace"],
                restarts[mirror["metadata"]["annotations"]["podcourier/uid"]][2],
            )
            for mirror in cluster.pods_on(site.node)
        }

    site, namespaces = rig.site(), [f"{rig.namespace}-{letter}" for letter in "abc"]
    for first in (1, 11):
        counts = dict(zip(namespaces, range(first, first + 3), strict=True))
        site.report(*(record("pos", uid=own, namespace=own, restarts=n) for own, n in counts.items()))
        rig.start(keep_namespaces=keep_namespaces)
        rig.settle(site)
        assert shown() == {(own if keep_namespaces else rig.namespace, own, n) for own, n in counts.items()}
        rig.stop()


def test_another_order_of_containers_keeps_the_mirror(rig, cluster):
    site, containers = rig.site(), [{"name": name, "image": "shop/pos:1"} for name in ("app", "logs")]
    rig.start()
    site.report(with_pod(record("pos"), containers=containers))
    rig.settle(site)
    mirror = cluster.mirror(site.node, "uid-pos")
    site.report(with_pod(record("pos", restarts=1), containers=containers[::-1]))
    rig.settle(site)
    assert uid_of(cluster.again(mirror)) == uid_of(mirror)


def test_a_pod_that_flaps_between_two_statuses_ends_on_the_last(rig, cluster):
    site = rig.site()
    rig.start()
    for _ in range(5):
        for restarts in (0, 1) * 10:
            site.report(record("pos", restarts=restarts))
        rig.settle(site)
        wait_for_value(lambda: cluster.table(site.node), {"uid-pos": ("1/1", "Running", 1)})
