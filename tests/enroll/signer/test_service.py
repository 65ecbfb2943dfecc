"""The signer's process, on a real Mosquitto with the generated ACL."""

import signal
from contextlib import ExitStack
from datetime import UTC, datetime

from podcourier.enroll.signer.inbox import INVITATION_LIMIT
from podcourier.enroll.signer.signer import Signer
from podcourier.link.identity.messages import REQUEST_BYTES
from podcourier.link.topics import Topics
from tests.enroll.signer.boxes import Box, connected, invite, join_all, ledger_of, login, renew
from tests.support.programs import wait_until

READY = "The signer is ready"
TOPICS = Topics()


def test_boxes_join_while_enroll_runs_and_the_signer_outlasts_garbage_a_flood_and_the_broker(fleet, start):
    signer = start("signer", "--out", fleet.out)
    signer.wait_for_log("No site can join or renew")
    fleet.start()
    signer.wait_for_log(READY)
    invitation, stolen = invite(fleet, {"region": "north"}, uses=40), invite(fleet, uses=1)  # No reload.
    enrolled = [f"kiosk-{number}" for number in range(20)]
    beside = start("enroll", *enrolled, "--out", fleet.out)
    boxes = [Box(f"box-{number}") for number in range(40)]

    with connected(login(fleet, stolen.certificate, stolen.key)) as flood:
        flooding = Box("shop-1").join_request(stolen).payload
        for garbage in (b"", b"\xff\x00", b"[" * 5000, b'{"body":"[]"}', b"x" * (100 * REQUEST_BYTES)):
            flood.client.publish(TOPICS.join, garbage)
        for number in range(INVITATION_LIMIT.at_once + 200):
            flood.client.publish(TOPICS.join, flooding + b" " * number)
        flood.settle()
        assert set(join_all(fleet, boxes, invitation).values()) == {"granted"}
    assert beside.popen.wait(60) == 0
    assert ledger_of(fleet).sites() == {"shop-1", "shop-2", *enrolled, *(box.name for box in boxes)}
    signer.wait_for_log("box-39 joined")
    assert "Its labels wait" in signer.log
    signer.wait_for_log("over the limits of size or rate")
    assert signer.log.count("Refused to let shop-1 join") == 1

    fleet.stop()
    wait_until(lambda: "No site can join or renew" in signer.log.rpartition(READY)[2])
    fleet.start()
    assert join_all(fleet, [Box("one-more")], invitation) == {"one-more": "invitation-used-up"}
    assert renew(fleet, boxes[0]) == renew(fleet, Box.enrolled(fleet, "shop-1")) == "not-due"
    assert signer.stop() == 0


def test_the_signer_says_that_the_broker_has_not_read_its_acl_until_it_has(fleet, start):
    acl = fleet.folder("broker") / "acl"
    acl.write_text("pattern write podcourier/v1/up/%u\n")
    fleet.start()
    signer = start("signer", "--out", fleet.out)
    signer.wait_for_log("The broker must read its new acl")
    signer.wait_for_log("drops the signer's messages")
    assert READY not in signer.log

    fleet.process.send_signal(signal.SIGHUP)
    signer.wait_for_log(READY)


def test_each_login_reaches_only_its_own_topics_of_identity(fleet):
    invitation = invite(fleet)
    invited = login(fleet, invitation.certificate, invitation.key)
    logins = {holder: fleet.broker(holder) for holder in ("cloud", "feed", "shop-1")}
    logins |= {
        "box": invited,
        "other box": invited,
        "signer": Signer(fleet.out).write_login(None, datetime.now(UTC)),
    }
    fleet.start()
    with ExitStack() as stack:
        links = {who: stack.enter_context(connected(broker)) for who, broker in logins.items()}
        topics = [TOPICS.join, TOPICS.joined(links["box"].id), TOPICS.node("shop-1")]
        for name in ("shop-1", "podcourier:invited"):
            topics += [TOPICS.renew(name), TOPICS.renewed(name), TOPICS.up(name), TOPICS.down(name)]
        for who, link in links.items():
            for topic in topics:
                link.client.publish(topic, who.encode())
            link.settle()
        for link in links.values():
            link.settle()
    heard = {
        who: {(each.payload.decode(), each.topic) for each in link.received} for who, link in links.items()
    }

    assert heard["box"] == {("signer", TOPICS.joined(links["box"].id))}
    assert heard["other box"] == set()
    assert heard["shop-1"] == {("signer", TOPICS.renewed("shop-1")), ("cloud", TOPICS.down("shop-1"))}
    assert heard["feed"] == {("cloud", TOPICS.node("shop-1"))}
    assert {who for who, _ in heard["cloud"]} == {"cloud", "shop-1"}
    assert not [topic for _, topic in heard["cloud"] if "identity" in topic]
    assert {(who, topic) for who, topic in heard["signer"] if who != "signer"} == {
        ("box", TOPICS.join),
        ("other box", TOPICS.join),
        ("shop-1", TOPICS.renew("shop-1")),
    }
