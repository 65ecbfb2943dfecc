"""Boxes that make real requests, and two ways to the signer: in this process, and through Mosquitto."""

import json
import secrets
import time
from contextlib import contextmanager
from datetime import UTC, datetime

from cryptography import x509

from podcourier.enroll import inviting
from podcourier.enroll.authority import read_authority
from podcourier.enroll.signer.inbox import Request
from podcourier.enroll.signer.signer import Signer
from podcourier.link.broker import Broker
from podcourier.link.identity import signing
from podcourier.link.identity.invitation import read_invitation
from podcourier.link.sync_client import connect_sync
from tests.support.programs import wait_until

RESEND_AFTER_S = 3  # With no answer to any request.


def invite(fleet, labels=None, uses=None, site=None, valid_for=30 * 86400):
    now = datetime.now(UTC)
    invited = inviting.invite(
        fleet.out, labels=labels or {}, uses=uses, site=site, valid_for=valid_for, now=now
    )
    return read_invitation(invited.path)


def ledger_of(fleet):
    return read_authority(fleet.out).ledger


def parsed(pem):
    return x509.load_pem_x509_certificate(pem.encode())


class Box:
    def __init__(self, name, key=None, certificate=None):
        self.name, self.certificate = name, certificate
        self.key = key or signing.private_pem(signing.new_key())

    @classmethod
    def enrolled(cls, fleet, name):
        return cls(name, fleet.key(name).read_text(), fleet.certificate(name).read_text())

    def join_request(self, invitation, client_id="box", **flags):
        return Request(signing.join_request(invitation, self.name, self.key, client_id, **flags))

    def renew_request(self):
        return Request(signing.renew_request(self.certificate, self.key), self.name)

    def read(self, payload, request, fleet):
        """The refusal's cause, or "granted". None if the payload does not answer the request."""
        self.answer = signing.read_answer(
            payload, request.payload, fleet.ca.read_text(), self.name.lower(), self.key
        )
        if self.answer and self.answer.certificate:
            self.certificate = self.answer.certificate
            return "granted"
        return self.answer and self.answer.refusal.cause


class Direct:
    """The real signer with no broker, on a clock that a test sets."""

    def __init__(self, fleet, store=None):
        self.fleet, self.store, self.signer = fleet, store, Signer(fleet.out, store)
        self.now, self._asked = None, 0

    def send(self, request):
        self._asked += 1  # As a second of the inbox's clock, which keeps a test under the limits of rate.
        self.signer.inbox.add(request, self.signer.refresh().ledger.invitations, self._asked)
        return self.signer.step(self.now or datetime.now(UTC))

    def ask(self, box, request):
        [reply] = self.send(request)
        return box.read(reply.payload, request, self.fleet)

    def join(self, box, invitation, **flags):
        return self.ask(box, box.join_request(invitation, **flags))

    def renew(self, box):
        return self.ask(box, box.renew_request())


def login(fleet, certificate, key):
    path = fleet.out.parent / f"login-{secrets.token_hex(4)}.pem"
    path.write_text(certificate + key)
    return Broker.parse(fleet.url, ca_file=fleet.ca, cert_file=path)


class Connection:
    def __init__(self, client, client_id, received):
        self.client, self.id, self.received = client, client_id, received

    def settle(self):
        """Wait until the broker has handled all that was sent, and delivered all that it had queued."""
        self.client.wait_for(self.client.send_barrier())

    def ask(self, topic, requests, fleet):
        """Send each box's request until it is answered, as a box does. Return the outcomes by name."""
        waiting = {signing.request_hash(request.payload): box for box, request in requests.items()}
        outcomes, resend_at = {}, 0

        def is_done():
            nonlocal resend_at
            self.client.poll(0.05)
            while self.received:
                payload, resend_at = self.received.pop().payload, time.monotonic() + RESEND_AFTER_S
                if box := waiting.pop(json.loads(json.loads(payload)["body"])["request"], None):
                    outcomes[box.name] = box.read(payload, requests[box], fleet)
            if time.monotonic() >= resend_at:
                resend_at = time.monotonic() + RESEND_AFTER_S
                for box in waiting.values():
                    self.client.publish(topic, requests[box].payload)
            return not waiting

        wait_until(is_done, what="the signer's answers")
        return outcomes


@contextmanager
def connected(broker, *filters):
    received, session = [], secrets.token_hex(6)
    with connect_sync(broker, "test", received.append, session) as client:
        client.subscribe(filters or ["#"])
        yield Connection(client, f"podcourier-test-{session}", received)


def join_all(fleet, boxes, invitation):
    broker = login(fleet, invitation.certificate, invitation.key)
    with connected(broker, broker.topics.joined("+")) as link:
        return link.ask(
            broker.topics.join, {box: box.join_request(invitation, link.id) for box in boxes}, fleet
        )


def renew(fleet, box):
    broker = login(fleet, box.certificate, box.key)
    with connected(broker, broker.topics.renewed(box.name)) as link:
        return link.ask(broker.topics.renew(box.name), {box: box.renew_request()}, fleet)[box.name]
