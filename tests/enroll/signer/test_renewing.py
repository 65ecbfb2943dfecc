"""Renewals, and `enroll` after them. The fleet's certificates last 365 days."""

from datetime import UTC, datetime

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes

from podcourier.enroll.authority import open_authority
from podcourier.enroll.certificates import PEM
from podcourier.enroll.fleet import enroll, revoke
from podcourier.enroll.ledger import IssuedCertificate
from podcourier.enroll.settings import EnrollFlags
from podcourier.enroll.signer.decisions import KEPT_SERIALS
from podcourier.link.identity import serials, signing
from podcourier_schemas.times import EPOCH
from tests.enroll.fleets import DAY
from tests.enroll.signer.boxes import Box, invite, ledger_of, parsed


def in_days(days):
    return (datetime.now(UTC) + days * DAY).replace(microsecond=0)


def end_of(box):
    return parsed(box.certificate).not_valid_after_utc


def enroll_at(now, fleet, *sites, days=365):
    _, results = enroll(fleet.out, sites, EnrollFlags(), renew=False, valid_for=days * 86400, now=now)
    return {each.holder.name: each.outcome for each in results if each.holder.is_site}


def test_a_renewal_keeps_the_sites_own_lifetime_and_is_refused_before_half_of_it(fleet, signer):
    start = in_days(0)
    enroll_at(start, fleet, "kiosk", days=90)
    box, signer.now = Box.enrolled(fleet, "kiosk"), start + 44 * DAY
    assert signer.renew(box) == "not-due"
    assert box.answer.refusal.retry_after_s == pytest.approx(16 * 86400)

    signer.now = start + 60 * DAY
    assert signer.renew(box) == "granted"
    assert end_of(box) == start + 150 * DAY
    assert serials.issued_at(parsed(box.certificate).serial_number) == signer.now.timestamp()
    assert ledger_of(fleet).revoked() == {}


def test_repeats_and_years_of_renewals_leave_the_ledger_small(fleet, signer):
    box, signer.now = Box.enrolled(fleet, "shop-1"), in_days(250)
    replayed = box.renew_request()
    signer.ask(box, replayed)
    first, issued = box.certificate, ledger_of(fleet).issued
    assert {signer.ask(box, replayed) for _ in range(3)} == {"granted"}
    assert (box.certificate, ledger_of(fleet).issued) == (first, issued)
    assert signer.renew(box) == "not-due"

    for _ in range(2 * KEPT_SERIALS):
        signer.now += 250 * DAY
        assert signer.renew(box) == "granted"
    assert [each.name for each in ledger_of(fleet).issued.values()].count("shop-1") == KEPT_SERIALS


def test_only_the_holder_of_a_sites_key_renews_it_and_only_until_it_is_forgotten(fleet, signer):
    box, signer.now = Box.enrolled(fleet, "shop-1"), in_days(250)
    invitation = invite(fleet)
    assert signer.renew(Box("shop-1", certificate=box.certificate)) == "bad-request"
    assert signer.renew(Box("shop-2", box.key, box.certificate)) == "bad-request"
    assert signer.renew(Box("shop-1", invitation.key, invitation.certificate)) == "bad-request"
    assert (
        signer.send(Box("podcourier:invited", invitation.key, invitation.certificate).renew_request()) == []
    )
    assert signer.renew(box) == "granted"

    assert revoke(fleet.out, "shop-1", signer.now) == 2
    assert signer.renew(box) == "key-revoked"
    enroll_at(signer.now, fleet, "shop-1")
    assert signer.renew(box) == "key-revoked"


def test_the_key_before_enroll_renew_renews_only_until_the_new_one_has(fleet, signer):
    old = Box.enrolled(fleet, "shop-1")
    enroll(fleet.out, ["shop-1"], EnrollFlags(), renew=True, valid_for=365 * 86400, now=in_days(1))
    new, signer.now = Box.enrolled(fleet, "shop-1"), in_days(250)
    assert signer.renew(old) == signer.renew(new) == "granted"
    signer.now += 250 * DAY
    assert (signer.renew(old), signer.renew(new)) == ("key-revoked", "granted")
    signer.now += 250 * DAY
    assert signer.join(old, invite(fleet)) == "key-revoked"


def as_of_0_1_0(fleet, serial, ends):
    """A box of shop-1 with a new key, whose certificate has no time of issue."""
    like, key = fleet.pair("shop-1").certificate, signing.new_key()
    builder = x509.CertificateBuilder(like.issuer, like.subject, key.public_key(), serial, EPOCH, ends)
    pem = builder.sign(fleet.pair("ca").key, hashes.SHA256()).public_bytes(PEM).decode()
    with open_authority(fleet.out, None, in_days(0)) as authority:
        authority.ledger.issued[f"{serial:x}"] = IssuedCertificate(name="shop-1", expires=ends)
        authority.save()
    return Box("shop-1", signing.private_pem(key), pem)


def test_a_key_that_0_1_0_replaced_does_not_renew_beside_its_successor(fleet, signer):
    old, new = (as_of_0_1_0(fleet, serial, in_days(365)) for serial in (0xB, 0xA))
    signer.now = in_days(250)
    assert (signer.renew(new), signer.renew(old)) == ("granted", "key-revoked")


@pytest.mark.parametrize(("issued", "days"), [(0, 30), (700, 365), (700, 3000)])
def test_a_certificate_with_no_time_of_issue_keeps_its_lifetime_too(fleet, signer, issued, days):
    """As release 0.1.0 wrote them, that many days after the CA."""
    start = in_days(issued)
    box, signer.now = as_of_0_1_0(fleet, 0xABC, start + days * DAY), start + days * 2 / 3 * DAY
    assert signer.renew(box) == "granted"
    assert (end_of(box) - signer.now) / DAY == pytest.approx(days, abs=0.01)


def test_no_certificate_outlives_the_ca(fleet, signer):
    box, ca_ends = Box.enrolled(fleet, "shop-1"), fleet.pair("ca").expires
    signer.now = ca_ends - 100 * DAY
    assert signer.renew(box) == "granted"
    assert end_of(box) == ca_ends
    signer.now = ca_ends - DAY
    assert signer.renew(box) == "ca-ends"


@pytest.mark.parametrize("is_forgotten", [False, True])
def test_a_restored_ledger_renews_what_it_has_lost_unless_the_site_is_forgotten(fleet, signer, is_forgotten):
    box, ledger = Box.enrolled(fleet, "shop-1"), fleet.folder("ca") / "ledger.json"
    backup, signer.now = ledger.read_bytes(), in_days(250)
    signer.renew(box)
    ledger.write_bytes(backup)
    if is_forgotten:
        revoke(fleet.out, "shop-1", signer.now)
    signer.now += 250 * DAY
    assert signer.renew(box) == ("key-revoked" if is_forgotten else "granted")


def test_enroll_gives_a_site_that_has_renewed_no_second_key(fleet, signer):
    boxes, signer.now = [Box.enrolled(fleet, name) for name in ("shop-1", "shop-2")], in_days(250)
    assert {signer.renew(box) for box in boxes} == {"granted"}
    fleet.key("shop-2").unlink()

    assert enroll_at(in_days(300), fleet, "shop-1", "shop-2") == {"shop-1": "unchanged", "shop-2": "renewed"}
    assert enroll_at(in_days(400), fleet, "shop-1") == {"shop-1": "updated"}
    pair = fleet.pair("shop-1")
    assert (signing.private_pem(pair.key), pair.certificate_pem) == (boxes[0].key, boxes[0].certificate)
