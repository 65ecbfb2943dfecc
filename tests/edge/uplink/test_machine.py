import pytest

from podcourier.edge.uplink.machine import MachineFacts, percent_to_report
from podcourier.link.tls.certificate_file import CertificateFile
from tests.enroll.fleets import DAY, EnrolledFleet
from tests.support.samples.sites import FakeSite, rows


@pytest.mark.parametrize(
    ("reported", "used", "expected"),
    [(None, 40, 40), (40, 44, 40), (40, 36, 40), (40, 45, 45), (40, 35, 35), (93, 95, 95), (96, 94, 94)],
)
def test_the_disk_is_reported_when_it_moves_five_points_or_is_nearly_full(reported, used, expected):
    assert percent_to_report(reported, used) == expected


def test_the_certificates_end_follows_its_file_and_reaches_the_store(tmp_path, sqlite_database):
    fleet = EnrolledFleet(tmp_path / "fleet", "shop-1")
    facts, site = MachineFacts(tmp_path / "not yet made"), FakeSite(sqlite_database, "shop-1")
    for days in (20, -3):
        fleet.set_dates("shop-1", -9 * DAY, days * DAY)
        site.report(**facts.read(CertificateFile.read(fleet.certificate("shop-1"))))
        [(until, used)] = rows(sqlite_database, "SELECT certificate_until, disk_used_pct FROM nodes")
        assert until.startswith(f"{fleet.pair('shop-1').certificate.not_valid_after_utc:%Y-%m-%d %H:%M:%S}")
        assert 0 < used <= 100


@pytest.mark.parametrize("content", [None, "not a certificate"])
def test_a_certificate_that_cannot_be_read_has_no_end(tmp_path, content):
    if content:
        (tmp_path / "site.crt").write_text(content)
    certificate = CertificateFile.read(tmp_path / "site.crt")
    assert MachineFacts(tmp_path).read(certificate)["certificate_until"] is None
