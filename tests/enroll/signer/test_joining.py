"""Who may join, and with what. The real signer and ledger, with no broker."""

import resource
import signal
from datetime import UTC, datetime

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID

from podcourier.enroll import inviting
from podcourier.enroll.authority import locked
from podcourier.enroll.certificates import revoked_serials, serial_of
from podcourier.enroll.fleet import revoke
from podcourier.enroll.ledger import MAX_REFUSALS, Refused
from podcourier.enroll.signer.inbox import Request
from podcourier.errors import PodcourierError
from podcourier.link.identity import signing
from podcourier.link.identity.messages import Answer, JoinRequest, request_hash
from tests.enroll.fleets import DAY, EnrolledFleet
from tests.enroll.signer.boxes import Box, Direct, invite, ledger_of, parsed


def revoked_at_the_broker(fleet):
    return revoked_serials(fleet.pair("ca"), (fleet.folder("broker") / "crl.pem").read_bytes())


def test_a_box_gets_a_clients_certificate_for_its_name_and_ten_years(fleet, signer):
    box, signer.now = Box("Till-7"), datetime.now(UTC).replace(microsecond=0)
    assert signer.join(box, invite(fleet)) == "granted"

    certificate = parsed(box.certificate)
    extensions = {type(each.value): each.value for each in certificate.extensions}
    assert certificate.subject.rfc4514_string() == "CN=till-7"
    assert list(extensions[x509.ExtendedKeyUsage]) == [ExtendedKeyUsageOID.CLIENT_AUTH]
    assert not extensions[x509.BasicConstraints].ca
    assert x509.SubjectAlternativeName not in extensions
    assert certificate.not_valid_after_utc == signer.now + 3650 * DAY
    assert ledger_of(fleet).is_valid(serial_of(certificate), "till-7", signer.now)


def test_a_name_that_is_not_free_is_refused_with_its_cause_and_spends_nothing(fleet, signer):
    invitation = invite(fleet, uses=2)
    revoke(fleet.out, "shop-2", datetime.now(UTC))
    assert signer.join(Box("twin"), invitation) == "granted"
    causes = {
        "name-taken": ["shop-1", "SHOP-1", "twin"],
        "name-forgotten": ["shop-2"],
        "name-reserved": ["localhost", "LocalHost.localdomain", "a.localhost", "127.0.0.1"],
        "bad-name": [
            "podcourier:cloud",
            "podcourier:broker",
            "",
            "a/b",
            "#",
            "a\nuser b",
            "x" * 65,
            "\u212aiosk",
        ],
    }
    for cause, names in causes.items():
        assert {name: signer.join(Box(name), invitation) for name in names} == dict.fromkeys(names, cause)

    assert {each.cause for each in ledger_of(fleet).refusals} == causes.keys()
    assert signer.join(Box("free"), invitation) == "granted"


@pytest.mark.parametrize("state", ["expired", "used-up", "revoked"])
def test_a_closed_invitation_refuses_a_new_key_and_repeats_its_answer_to_an_old_one(fleet, signer, state):
    invitation, box = invite(fleet, uses=1 if state == "used-up" else None), Box("first")
    assert signer.join(box, invitation) == "granted"
    first = box.certificate
    if state == "revoked":
        inviting.revoke(fleet.out, invitation.id, datetime.now(UTC))
    signer.now = invitation.ends if state == "expired" else None

    late = Box("late")
    assert signer.join(late, invitation) == f"invitation-{state}"
    assert state.replace("-", " ") in late.answer.refusal.message
    assert signer.join(box, invitation) == Direct(fleet).join(box, invitation) == "granted"
    assert box.certificate == first
    assert len(ledger_of(fleet).joins()[invitation.id]) == 1


def test_two_boxes_in_one_batch_share_neither_a_name_nor_the_last_use(fleet, signer):
    invitation = invite(fleet, uses=2)
    requests = {box: box.join_request(invitation) for box in map(Box, ["twin", "twin", "b", "c"])}
    for request in requests.values():
        signer.signer.inbox.add(request, [invitation.id], 0)
    replies = zip(requests.items(), signer.signer.step(datetime.now(UTC)), strict=True)

    outcomes = [box.read(reply.payload, request, fleet) for (box, request), reply in replies]
    assert outcomes == ["granted", "name-taken", "granted", "invitation-used-up"]


def test_a_key_has_one_name_and_a_box_whose_certificate_expired_returns_with_it(fleet, signer):
    invitation, box = invite(fleet, uses=1), Box("till")
    signer.join(box, invitation)
    assert signer.join(Box("other", box.key), invitation) == "key-in-use"

    signer.now = datetime.now(UTC) + 3700 * DAY
    assert signer.join(box, invitation) == "granted"
    assert parsed(box.certificate).not_valid_after_utc > signer.now
    revoke(fleet.out, "till", signer.now)
    assert signer.join(box, invite(fleet, site="till")) == "key-revoked"


def test_replace_admits_one_box_under_that_name_and_revokes_the_old_key(fleet, signer):
    old, new, invitation = Box.enrolled(fleet, "shop-1"), Box("shop-1"), invite(fleet, site="shop-1")
    assert signer.join(Box("shop-2"), invitation) == "wrong-site"
    assert revoked_at_the_broker(fleet) == set()

    assert signer.join(new, invitation) == signer.join(new, invitation) == "granted"
    assert revoked_at_the_broker(fleet) == {serial_of(parsed(old.certificate))}
    assert not (fleet.folder("shop-1") / "site.key").exists()
    assert signer.join(Box("shop-1"), invitation) == "invitation-used-up"
    signer.now = datetime.now(UTC) + 3000 * DAY
    assert (signer.renew(old), signer.renew(new)) == ("key-revoked", "granted")


def test_replace_brings_back_a_forgotten_name(fleet, signer):
    revoke(fleet.out, "shop-1", datetime.now(UTC))
    acl = fleet.folder("broker") / "acl"
    assert "user shop-1" in acl.read_text()
    assert signer.join(Box("shop-1"), invite(fleet, site="shop-1")) == "granted"
    assert "user shop-1" not in acl.read_text()


def test_a_stop_between_the_ledger_and_the_revocation_list_is_mended_by_the_next_start(fleet, signer):
    old, new, invitation = fleet.pair("shop-1").serial, Box("shop-1"), invite(fleet, site="shop-1")
    crl = fleet.folder("broker") / "crl.pem"
    before = crl.read_bytes()
    signer.join(new, invitation)
    first = new.certificate
    crl.write_bytes(before)

    assert Direct(fleet).join(new, invitation) == "granted"
    assert (new.certificate, revoked_at_the_broker(fleet)) == (first, {old})


def test_a_ledger_that_cannot_be_written_gives_no_answer_and_spends_nothing(fleet, signer):
    invitation, limits = invite(fleet, uses=1), resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(PodcourierError, match="the disk's space"):
            signer.join(Box("lost"), invitation)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert signer.join(Box("next"), invitation) == "granted"
    assert "lost" not in ledger_of(fleet).names()


def test_a_request_waits_while_another_command_has_the_lock_and_then_sees_what_it_did(fleet, signer):
    box = Box("shop-3")
    request = box.join_request(invite(fleet))
    with locked(fleet.out):
        assert signer.send(request) == []
    fleet.enroll("shop-3")
    assert signer.ask(box, request) == "name-taken"


def test_a_probe_tells_the_decision_and_changes_nothing(fleet, signer):
    invitation = invite(fleet, site="shop-1")
    before = ledger_of(fleet)
    assert signer.join(Box("shop-1"), invitation, probe=True) == "probe"
    assert signer.join(Box("shop-2"), invitation, probe=True) == "wrong-site"
    assert ledger_of(fleet) == before


def test_a_request_needs_the_invitations_key_and_a_sound_key_of_its_own(fleet, signer, tmp_path):
    invitation, other, own = invite(fleet), invite(fleet), signing.new_key()
    login = signing.load_private_key(invitation.key)

    def cause(key, *signers):
        public_key = signing.public_pem(key.public_key())
        body = JoinRequest(invitation=invitation.id, name="till", public_key=public_key, client_id="box")
        return signer.ask(Box("till"), Request(signing.seal(body, *signers)))

    for signers in ([], [login], [own, own], [login, login], [signing.load_private_key(other.key), own]):
        assert cause(own, *signers) == "bad-request"
    small = ec.generate_private_key(ec.SECP192R1())
    for key in (small, login, rsa.generate_private_key(65537, 1024), ed25519.Ed25519PrivateKey.generate()):
        assert cause(key, login, small) == "bad-key"
    assert signer.join(Box("till"), invite(EnrolledFleet(tmp_path / "other"))) == "invitation-unknown"
    assert "till" not in ledger_of(fleet).names()


def test_what_is_no_request_gets_no_answer(fleet, signer):
    whole = Box("till").join_request(invite(fleet)).payload
    garbage = [b"", b"\xff", b"null", b"[" * 4000, b'{"body": 1}', b'{"body": "\\ud800", "signatures": []}']
    garbage += [whole[:-1], whole.replace(b'\\"box\\"', b'\\"a/#\\"'), whole + b" " * 8192]
    for payload in garbage:
        assert signer.send(Request(payload)) == signer.send(Request(payload, "shop-1")) == []


def test_a_box_takes_only_the_cas_answer_to_its_own_request_key_and_name(fleet, signer):
    invitation, box, other = invite(fleet), Box("till"), Box("other")
    request = box.join_request(invitation)
    [reply] = signer.send(request)
    signer.join(other, invitation)

    def forged(certificate, holder):
        answer = Answer(request=request_hash(request.payload), certificate=certificate)
        return signing.seal(answer, fleet.pair(holder).key)

    assert box.read(reply.payload, request, fleet) == "granted"
    assert box.read(forged(box.certificate, "ca"), request, fleet) == "granted"
    assert box.read(forged(box.certificate, "cloud"), request, fleet) is None
    assert box.read(forged(other.certificate, "ca"), request, fleet) is None
    assert Box("till").read(reply.payload, request, fleet) is None
    assert box.read(reply.payload, box.join_request(invitation, "again"), fleet) is None


def test_refusals_are_bounded_and_a_flood_erases_only_its_own(fleet):
    ledger, now = ledger_of(fleet), datetime.now(UTC)
    rare = Refused(at=now, name="till", invitation="quiet", cause="name-taken")
    assert ledger.refuse(rare)
    assert not ledger.refuse(rare)
    for number in range(MAX_REFUSALS + 10):
        ledger.refuse(Refused(at=now, name=f"box-{number}", invitation="stolen", cause="bad-name"))
    assert (len(ledger.refusals), ledger.refusals[0]) == (MAX_REFUSALS, rare)


def test_a_signer_whose_clock_was_reset_decides_nothing(fleet, signer):
    signer.now = datetime(1970, 1, 2, tzinfo=UTC)
    with pytest.raises(PodcourierError, match="clock says 1970-01-02"):
        signer.join(Box("till"), invite(fleet))
