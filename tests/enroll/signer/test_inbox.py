import json

from podcourier.enroll.signer.inbox import INVITATION_LIMIT, SITE_LIMIT, UNKNOWN_LIMIT, Inbox, Request

KNOWN = ["stolen", "honest"]


def join(invitation, number=0):
    return Request(json.dumps({"body": json.dumps({"invitation": invitation, "name": number})}).encode())


def test_a_flood_costs_only_its_sender():
    inbox = Inbox()
    for number in range(2000):
        for request in (join("stolen", number), join(f"made-up-{number}"), Request(b"%d" % number, "shop-1")):
            inbox.add(request, KNOWN, 0)
    others = [join("honest"), Request(b"renew", "shop-2")]
    for request in others * 2:
        inbox.add(request, KNOWN, 0)

    assert len(inbox) == INVITATION_LIMIT.at_once + UNKNOWN_LIMIT.at_once + SITE_LIMIT.at_once + 2
    assert inbox.dropped.keys() == {"invitation stolen", "unknown invitations", "site shop-1"}
    assert inbox.take(5)[3:] == others


def test_a_sender_that_has_spent_its_burst_gets_its_rate():
    inbox, taken = Inbox(), 0
    for tick in range(1000):
        inbox.add(Request(b"renew", "shop-1"), KNOWN, tick / 10)
        taken += len(inbox.take(10))
    assert taken == SITE_LIMIT.at_once + 99 * SITE_LIMIT.per_second
