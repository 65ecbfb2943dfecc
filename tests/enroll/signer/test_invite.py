"""`podcourier invite`, and `enroll` and `forget` beside it."""

import json
import os
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

from podcourier.link.credentials import BadCredentials
from podcourier.link.identity.invitation import read_invitation
from tests.enroll.fleets import DAY
from tests.enroll.signer.boxes import Box, Direct, invite, ledger_of, parsed
from tests.support.programs import ROOT, find_program


def test_invite_prints_one_path_and_lists_and_revokes_what_it_wrote(fleet, signer, run):
    done = run("invite", "--out", fleet.out, "--label", "region=north", "--uses", 3)
    path = Path(done.out.removesuffix("\n"))
    invitation = read_invitation(path)
    assert path.stat().st_mode & 0o777 == 0o600
    assert (path.parent / "install.sh").exists()
    assert "reload" not in done.err
    assert abs(invitation.ends - datetime.now(UTC) - 30 * DAY) < DAY
    signer.join(Box("till"), invitation)
    signer.join(Box("shop-1"), invitation)

    row = run("invite", "--out", fleet.out, "--list").out.splitlines()[1].split()
    assert row[:4] + row[5:] == [invitation.id, "open", "1", "2", "region=north", "<none>", "1", "till"]
    assert "till" in run("invite", "--out", fleet.out, "--revoke", invitation.id).out
    [listed] = run("invite", "--out", fleet.out, "--list", "-o", "json").json
    assert (listed["state"], listed["refused"][0]["cause"]) == ("revoked", "name-taken")
    assert not [each for each in path.parent.iterdir() if each.stat().st_mode & 0o777 == 0o600]
    assert f"{parsed(invitation.certificate).serial_number:x}" in ledger_of(fleet).revoked()


def test_by_default_any_number_may_join_and_with_replace_one(fleet, run):
    run("invite", "--out", fleet.out)
    assert "Did you mean shop-1?" in run("invite", "--out", fleet.out, "--replace", "Shop1").err
    assert run("invite", "--out", fleet.out, "--list", "-o", "json").column("uses_left") == [None, 1]


def test_invite_says_when_the_broker_must_reload(fleet, run):
    (fleet.folder("broker") / "acl").write_text("pattern write podcourier/v1/up/%u\n")
    assert "must reload its ACL" in run("invite", "--out", fleet.out).err


@pytest.mark.parametrize(
    ("flags", "cure"),
    [
        (["--label", "north"], "region=north"),
        (["--label", "a b=c"], "a b"),
        (["--replace", "shop-1", "--uses", 2], "Leave out --uses"),
        (["--replace", "podcourier:cloud"], "cannot name a site"),
        (["--replace", ""], "cannot name a site"),
        (["--list", "--uses", 2], "go alone"),
        (["--revoke", ""], "invite --list"),
    ],
)
def test_a_slip_is_refused_and_writes_nothing(fleet, run, flags, cure):
    before, done = ledger_of(fleet), run("invite", "--out", fleet.out, *flags)
    assert (done.code > 0, done.out, ledger_of(fleet)) == (True, "", before)
    assert cure in done.err


def test_invite_makes_no_new_fleet(run, tmp_path):
    assert "start a fleet with `podcourier enroll" in run("invite", "--out", tmp_path / "typo").err
    assert not (tmp_path / "typo").exists()


def test_enroll_leaves_a_joined_site_alone_until_it_is_forgotten(fleet, signer, run):
    signer.join(Box("till"), invite(fleet))
    before = ledger_of(fleet)
    assert "No folder was written for till" in run("enroll", "till", "--out", fleet.out).err
    assert "invite --replace till" in run("enroll", "till", "--out", fleet.out, "--renew").err
    assert ledger_of(fleet) == before

    assert "revoked 1" in run("forget", "till", "--out", fleet.out).out
    assert run("enroll", "till", "--out", fleet.out).code == 0
    assert fleet.pair("till")


def test_enroll_with_no_site_sets_the_lifetime_of_those_that_join(fleet, signer, run):
    run("enroll", "--out", fleet.out, "--valid-for", "90d")
    run("enroll", "kiosk", "--out", fleet.out, "--valid-for", "7d")
    box, signer.now = Box("till"), datetime.now(UTC).replace(microsecond=0)
    signer.join(box, invite(fleet))
    assert parsed(box.certificate).not_valid_after_utc == signer.now + 90 * DAY


@pytest.mark.parametrize(("sites", "lifetime"), [(["kiosk"], "10y"), ([], "90d")])
def test_a_fleets_first_enroll_sets_that_lifetime_only_with_no_site_too(run, tmp_path, sites, lifetime):
    run("enroll", *sites, "--out", tmp_path, "--valid-for", "90d")
    assert f"certificates for {lifetime}" in run("invite", "--out", tmp_path).err


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to another user")
def test_what_root_writes_in_another_users_fleet_stays_that_users(fleet, run):
    for path in (fleet.out, *fleet.out.rglob("*")):
        os.chown(path, 4321, 4321)
    signer = Direct(fleet)
    signer.signer.write_login(None, datetime.now(UTC))
    assert signer.join(Box("shop-1"), invite(fleet, site="shop-1")) == "granted"
    assert (
        run("enroll", "kiosk", "--out", fleet.out).code
        == run("forget", "shop-2", "--out", fleet.out).code
        == 0
    )
    assert {(path.stat().st_uid, path.stat().st_gid) for path in fleet.out.rglob("*")} == {(4321, 4321)}
    assert "\nuser root\n" not in (fleet.folder("broker") / "mosquitto.conf").read_text()


def test_a_used_up_invitation_follows_the_brokers_new_address_and_its_boxes_are_named(fleet, signer, run):
    path = Path(run("invite", "--out", fleet.out, "--uses", 1).out.strip())
    signer.join(Box("till"), read_invitation(path))
    move = ("enroll", "--out", fleet.out, "--broker", "mqtts://mqtt.example.com:8884")
    assert "till joined with the old address" in run(*move).err
    assert "till" not in run(*move).err
    assert read_invitation(path).broker == "mqtts://mqtt.example.com:8884"


def test_an_invitation_survives_a_windows_editor_and_a_bad_one_is_named(fleet, run):
    path = Path(run("invite", "--out", fleet.out).out.strip())
    text, invitation = path.read_text(), read_invitation(path)
    for encoding in ("utf-8-sig", "utf-16"):
        path.write_text(text, encoding, newline="\r\n")
        assert read_invitation(path) == invitation
    fields = json.loads(text)
    for saved, problem in (
        (text[:-50], "not JSON .* line 9"),
        ("\n", "is empty"),
        ("[]", "not a JSON object"),
        (text.replace('"broker"', '"Broker"'), 'has no "broker"'),
        (json.dumps(fields | {"id": invitation.key}), 'its "id" is not valid'),
        (json.dumps(fields | {"key": invitation.key[:-30]}), 'its "key" is not valid'),
        (json.dumps({"format": 2}), "newer podcourier"),
    ):
        path.write_text(saved)
        with pytest.raises(BadCredentials, match=problem) as refused:
            read_invitation(path)
        assert invitation.key.splitlines()[1] not in str(refused.value)


def test_only_an_invitation_for_many_boxes_is_offered_for_an_image(fleet, run):
    assert "--for-image" in run("invite", "--out", fleet.out).err
    assert "--for-image" not in run("invite", "--out", fleet.out, "--replace", "shop-1").err


def test_systemd_accepts_the_signers_unit(tmp_path):
    unit = tmp_path / "podcourier-signer.service"
    programs = str(Path(sys.executable).parent)
    unit.write_text(
        (ROOT / "deploy/systemd" / unit.name).read_text().replace("/opt/podcourier/bin", programs)
    )
    done = subprocess.run([find_program("systemd-analyze"), "verify", unit], capture_output=True, text=True)
    assert (done.returncode, unit.name in done.stderr) == (0, False), done.stderr
