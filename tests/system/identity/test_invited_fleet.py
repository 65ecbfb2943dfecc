"""Joining by invitation, with the real cloud and signer on a Mosquitto that has the generated ACL."""

import signal
import time
from contextlib import ExitStack, suppress
from datetime import UTC, datetime

import pytest
from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID

from podcourier.enroll import identities, inviting
from podcourier.link.topics import Topics
from podcourier_schemas import encode
from tests.enroll.fleets import EnrolledFleet
from tests.enroll.signer.boxes import Box, connected, invite, join_all, ledger_of, login, parsed
from tests.support.programs import PODCOURIER, Process, podcourier, wait_for_value, wait_until
from tests.support.samples.sites import record
from tests.support.scripted import ask

TOPICS = Topics()
REPORT = encode(
    {"stream": "s", "after": 0, "conn": "c", "node": {"heartbeat": 600}, "records": [record("till")]}
)


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """One enrolled site, with the broker, the cloud and the signer running."""
    folder = tmp_path_factory.mktemp("invited")
    with ExitStack() as running:
        fleet = EnrolledFleet(folder / "fleet", "enrolled").start()
        running.callback(fleet.stop)
        fleet.db = str(folder / "store.db")
        for ready, command, settings in (
            ("listening", ["cloud"], fleet.run_settings("cloud")),
            ("The signer is ready", ["signer", "--out", fleet.out], {}),
        ):
            process = Process([*PODCOURIER, *command, "--db", fleet.db], folder / command[0], **settings)
            running.callback(process.kill)
            process.wait_for_log(ready)
        yield fleet


def path_of(fleet, invitation):
    return fleet.out / "invitations" / invitation.id / "invitation.json"


def edge_flags(site, invitation_file):
    files = ["--invitation", invitation_file, "--source", f"file:{site.file}", "--state-dir", site.state_dir]
    return ["edge", "--node", site.node, *files]


def report(broker, *names):
    with connected(broker) as link:
        for name in names:
            link.client.publish(TOPICS.up(name), REPORT)
        link.settle()


def files_with(text, folder):
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError, IsADirectoryError):  # The signer may rename a file meanwhile.
            if text.encode() in path.read_bytes():
                yield path


def test_400_simulated_boxes_and_a_real_edge_join_from_one_invitation_with_its_labels(fleet, start, site):
    labels = ["--label", "region=north", "--label", "kind=shop"]
    path = podcourier("invite", "--out", fleet.out, "--uses", 401, *labels).stdout.strip()
    invitation, boxes = inviting.read_invitation(fleet.out / path), [Box(f"box-{n}") for n in range(400)]
    site.change("till")
    start(*edge_flags(site, path))
    assert set(join_all(fleet, boxes, invitation).values()) == {"granted"}
    reporters = boxes[::20]  # Each box has verified its certificate, and a login costs a handshake.
    for box in reporters:
        report(login(fleet, box.certificate, box.key), box.name)
    site.arrives_whole(fleet.db)

    labelled = """SELECT node FROM nodes
        WHERE json_extract(nodes.labels, '$.region') = 'north' AND json_extract(nodes.labels, '$.kind') = 'shop'"""
    names = {site.node, *(box.name for box in boxes)}
    wait_for_value(lambda: {name for (name,) in ask(fleet.db, labelled)}, names)
    with_pods = {site.node, *(box.name for box in reporters)}
    wait_for_value(lambda: {name for (name,) in ask(fleet.db, "SELECT node FROM pods")} & names, with_pods)
    assert join_all(fleet, [Box("one-more")], invitation) == {"one-more": "invitation-used-up"}

    key = max(next(site.state_dir.rglob("*.key")).read_text().splitlines()[1:3], key=len)
    assert list(files_with(key, site.state_dir)) and not list(files_with(key, fleet.out.parent))


def test_an_invitation_can_neither_report_nor_read_what_a_site_and_a_feed_reader_can(fleet):
    invitation = invite(fleet)
    invited, names = (
        login(fleet, invitation.certificate, invitation.key),
        ("enrolled", "unused", identities.INVITED),
    )
    ack, row = TOPICS.down("enrolled"), TOPICS.node("enrolled")
    with (
        connected(invited, "#", "$SYS/#", f"$share/g/{TOPICS.up('+')}", ack, row) as holder,
        connected(fleet.broker("cloud"), *map(TOPICS.up, names)) as cloud,
        connected(fleet.broker("enrolled"), ack) as site,
        connected(fleet.broker("feed"), row) as reader,
    ):
        report(invited, *names)
        cloud.settle()
        assert cloud.received == []

        report(fleet.broker("enrolled"), "enrolled")
        for link in (cloud, site, reader):
            wait_until(lambda link=link: link.settle() or link.received)
        holder.settle()
        assert holder.received == []
    with connected(invited) as later:  # The feed is retained.
        later.settle()
        assert later.received == []


def test_an_invitation_gets_only_a_clients_certificate_for_a_free_name(fleet):
    invitation, first = invite(fleet), Box("twin")
    assert join_all(fleet, [first], invitation) == {"twin": "granted"}
    refused = dict.fromkeys(("twin", "enrolled", "ENROLLED"), "name-taken")
    refused |= dict.fromkeys(("localhost", "127.0.0.1"), "name-reserved")
    services = (identities.CLOUD, identities.BROKER, identities.FEED, identities.SIGNER)
    refused |= dict.fromkeys((*services, "enrolled\n", "+", "#", "x,CN=podcourier:cloud"), "bad-name")
    assert join_all(fleet, list(map(Box, refused)), invitation) == refused

    def is_for_a_server(certificate):
        usage = certificate.extensions.get_extension_for_class(x509.ExtendedKeyUsage).value
        return ExtendedKeyUsageOID.SERVER_AUTH in usage

    assert is_for_a_server(fleet.pair("broker").certificate)
    for certificate in map(parsed, (first.certificate, invitation.certificate)):
        assert not is_for_a_server(certificate)
        assert not certificate.extensions.get_extension_for_class(x509.BasicConstraints).value.ca


@pytest.mark.parametrize(
    ("cause", "words"), [("expired", "expired at"), ("used-up", "is used up"), ("revoked", "was revoked")]
)
def test_a_real_edge_is_told_why_its_invitation_is_refused(fleet, start, site, tmp_path, cause, words):
    site.node = f"late-{cause}"
    invitation = invite(fleet, uses=1, valid_for=1 if cause == "expired" else 86400)
    (copy := tmp_path / "invitation.json").write_bytes(path_of(fleet, invitation).read_bytes())
    if cause == "expired":
        wait_until(lambda: time.time() > invitation.ends.timestamp())
    elif cause == "used-up":
        assert join_all(fleet, [Box("early")], invitation) == {"early": "granted"}
    else:
        inviting.revoke(fleet.out, invitation.id, datetime.now(UTC))

    done = podcourier(*edge_flags(site, copy), "--once", "--timeout", "90s", check=False)
    assert done.returncode != 0 and words in done.stderr and "podcourier invite" in done.stderr
    ledger = ledger_of(fleet)
    refused = [(each.name, each.cause) for each in ledger.refusals if each.invitation == invitation.id]
    assert refused == [(site.node, f"invitation-{cause}")] and site.node not in ledger.names()
    if cause == "revoked":  # After a reload, the broker itself refuses it.
        fleet.process.send_signal(signal.SIGHUP)
        fleet.process.wait_for_log("Reloading config")
        edge = start(*edge_flags(site, copy))
        edge.wait_for_log(f"The broker says that the invitation {copy} was revoked")
