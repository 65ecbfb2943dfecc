"""Which name, state folder, broker and certificate a site's flags and files come to."""

import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest

from podcourier.edge.identity.finding import find_site, find_state_dir
from podcourier.edge.identity.flags import SiteFlags
from podcourier.edge.identity.invited import OtherFleet
from podcourier.enroll.inviting import invite
from podcourier.errors import UsageError
from podcourier.link.broker import BrokerFlags
from podcourier.link.credentials import BadCredentials
from tests.edge.identity.certificates import admit, certificate_for
from tests.enroll.fleets import EnrolledFleet


def find(invitation=None, node=None, state_dir=None, identity_dir=None, **broker):
    return find_site(SiteFlags(node, state_dir, identity_dir, invitation), BrokerFlags(**broker))


def new_invitation(fleet, site=None):
    return invite(fleet.out, labels={}, uses=None, site=site, valid_for=3600, now=datetime.now(UTC)).path


@pytest.mark.parametrize("own_folder", [False, True])
def test_a_joined_site_keeps_its_name_state_and_broker_with_no_invitation_and_another_host_name(
    fleet, invitation, tmp_path, monkeypatch, own_folder
):
    identity_dir = tmp_path / "keys" if own_folder else None
    first = find(invitation, identity_dir=identity_dir)
    admit(fleet, first.identity)
    monkeypatch.setenv("PODCOURIER_HOST_NAME", "renamed")
    for file in (invitation, tmp_path / "gone.json", None):
        node, state_dir, identity = find(file, identity_dir=identity_dir)
        assert (node, state_dir, str(identity.login().broker)) == ("box-1", first.state_dir, fleet.url)
    assert find_state_dir(SiteFlags(None, None, identity_dir, None)) == first.state_dir


def test_flags_with_a_login_of_their_own_leave_a_joined_identity_alone(fleet, invitation, monkeypatch):
    admit(fleet, find(invitation).identity)
    monkeypatch.setenv("PODCOURIER_HOST_NAME", "lab")
    node, state_dir, identity = find(url="mqtt://127.0.0.1:1")
    assert (node, state_dir.name, identity.login().certificate) == ("lab", "lab", None)


def test_a_container_takes_its_hosts_name_from_a_file(invitation, tmp_path, monkeypatch):
    (tmp_path / "hostname").write_text("Till-7\n")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "10.0.0.1")
    monkeypatch.setenv("PODCOURIER_HOST_NAME", str(tmp_path / "hostname"))
    assert find(invitation).node == "till-7"


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ({"cert_file": Path("site.crt")}, "--cert-file"),
        ({"username": "shop"}, "--username"),
        ({"url": "mqtts://shop:secret@broker"}, "user name in --broker"),
        ({"url": "mqtt://broker"}, "without TLS"),
        ({"topic_prefix": "acme"}, "--topic-prefix is acme"),
    ],
)
def test_a_flag_that_contradicts_the_invitation_is_named(invitation, flags, named):
    with pytest.raises(UsageError, match=named):
        find(invitation, **flags)


def test_flags_may_give_another_route_to_the_broker(fleet, invitation):
    site = admit(fleet, find(invitation, url="wss://front.example", proxy="http://proxy:3128").identity)
    broker = site.login().broker
    assert (str(broker), str(broker.proxy)) == ("wss://front.example:443", "http://proxy:3128")


def test_a_replacing_invitation_names_the_site(fleet):
    replacing = new_invitation(fleet, "shop-1")
    assert find(replacing).node == "shop-1"
    with pytest.raises(UsageError, match="only replaces shop-1"):
        find(replacing, node="shop-2")


def test_an_identity_from_an_image_is_not_used_under_another_name(fleet, invitation, tmp_path):
    admit(fleet, find(invitation, state_dir=tmp_path).identity)
    with pytest.raises(UsageError, match=r"that of box-1.*copied with an image, delete"):
        find(invitation, "box-2", tmp_path)


def test_a_key_from_an_image_that_never_joined_is_not_shared(fleet, invitation, tmp_path):
    site = admit(fleet, find(invitation, state_dir=tmp_path).identity)
    site.folder.certificate.unlink()
    for name, is_kept in (("box-1", True), ("box-2", False)):
        clone = find(invitation, name, tmp_path).identity
        assert clone.follow(clone.read_invitation()) == name
        assert site.folder.key.exists() == is_kept


def test_a_joined_site_follows_its_fleets_broker_and_no_other_fleets(fleet, invitation, tmp_path):
    admit(fleet, find(invitation).identity)
    moved = tmp_path / "moved.json"
    moved.write_text(json.dumps(json.loads(invitation.read_text()) | {"broker": "mqtts://new.example"}))
    site = find(moved).identity
    site.follow(site.read_invitation())

    site = find(new_invitation(EnrolledFleet(tmp_path / "other"))).identity
    with pytest.raises(OtherFleet):
        site.read_invitation()
    assert site.login().broker.host == "new.example"


def test_an_invitation_with_a_spoilt_address_does_not_spoil_an_identity(fleet, invitation, tmp_path):
    admit(fleet, find(invitation).identity)
    (spoilt := tmp_path / "spoilt.json").write_text(invitation.read_text().replace("mqtts://", "mqtts:/"))
    site = find(spoilt).identity
    with pytest.raises(BadCredentials, match=r"spoilt\.json is damaged: its .broker."):
        site.read_invitation()
    assert str(site.login().broker) == fleet.url


@pytest.mark.parametrize("key", ["ca", "certificate", "key"])
def test_an_invitation_that_lost_a_line_of_pem_names_its_key(invitation, tmp_path, key):
    fields = json.loads(invitation.read_text())
    first, _, *rest = fields[key].splitlines(keepends=True)
    (spoilt := tmp_path / "spoilt.json").write_text(json.dumps(fields | {key: "".join([first, *rest])}))
    site = find(spoilt).identity
    with pytest.raises(BadCredentials, match=f'is damaged: its "{key}"'):
        site.invitation_broker(site.read_invitation(), site.folder)


@pytest.mark.parametrize("file", ["site.key", "site.crt", "site.json", "ca.crt"])
@pytest.mark.parametrize("content", [b"", b"\0" * 400])
def test_a_damaged_identity_is_said_to_be_so_and_keeps_its_name(
    fleet, invitation, monkeypatch, file, content
):
    first = find(invitation, state_dir=(state_dir := find(invitation).state_dir))
    (admit(fleet, first.identity).folder.path / file).write_bytes(content)
    monkeypatch.setenv("PODCOURIER_HOST_NAME", "renamed")
    node, _, site = find(invitation, state_dir=state_dir)
    assert (node, site.login()) == ("box-1", None)
    assert "is damaged" in site.damage()


@pytest.fixture
def enrolled(fleet, tmp_path):
    given = Path(shutil.copytree(fleet.folder("shop-1"), tmp_path / "given"))
    files = {"ca_file": given / "ca.crt", "cert_file": given / "site.crt", "key_file": given / "site.key"}
    return find(node="shop-1", url=fleet.url, **files).identity


def test_an_operators_certificate_wins_over_a_renewed_one_if_it_is_newer_or_for_another_key(fleet, enrolled):
    given, folder = enrolled.broker, enrolled.folder
    folder.write(folder.renewed, certificate_for(fleet, "shop-1", given.key_file, left=500))
    assert enrolled.login().broker.cert_file == folder.renewed

    given.cert_file.write_text(certificate_for(fleet, "shop-1", given.key_file, left=501))
    assert enrolled.login().broker.cert_file == given.cert_file

    fleet.enroll("shop-1", renew=True)
    shutil.copytree(fleet.folder("shop-1"), given.cert_file.parent, dirs_exist_ok=True)
    assert enrolled.login().broker.cert_file == given.cert_file


def test_only_a_site_with_its_own_certificate_of_a_fleet_asks_for_renewal(enrolled):
    login = enrolled.login()
    assert login.is_renewable
    assert not login._replace(certificate=login.certificate._replace(issuer="Acme CA")).is_renewable
    assert not login._replace(certificate=None).is_renewable
    assert not login._replace(node="shop-2").is_renewable
    with_password = BrokerFlags("mqtts://shop:secret@broker", cert_file=login.broker.cert_file).broker()
    assert not login._replace(broker=with_password).is_renewable
