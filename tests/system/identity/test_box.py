"""Real edges that join and renew."""

import json
import re
import shutil
import signal
from datetime import UTC, datetime
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest

from podcourier.enroll import inviting
from podcourier.enroll.fleet import revoke
from podcourier.link.certificate_file import CertificateFile
from tests.edge.identity.certificates import certificate_for
from tests.link.test_proxy import TunnelProxy
from tests.support.network.ports import free_port
from tests.support.programs import podcourier, wait_for_value, wait_until

HERE = Path(__file__).parent


def doctor(*flags):
    checks = json.loads(podcourier("doctor", *flags, "-o", "json", check=False).stdout)
    return {check["check"]: f"{check['verdict']}: {check['detail']}" for check in checks}


def killed_at_each_step(*flags, first=2, reload=lambda: None, env=None, **settings):
    """Run `edge --once` until it succeeds, and let each run make one more file. Return where they were killed."""
    killed_before = []
    while len(killed_before) < 10:
        variables = {"PYTHONPATH": HERE / "killed_at_rename", "KILL_AT_RENAME": 2 if killed_before else first}
        run = podcourier("edge", *flags, "--once", check=False, env=(env or {}) | variables, **settings)
        if run.returncode != -signal.SIGKILL:
            assert run.returncode == 0, run.stderr
            break
        killed_before += re.findall(r"killed before (\S+)", run.stderr)
        reload()
    return killed_before


def test_a_box_records_while_it_waits_says_why_and_then_delivers_all(fleet, box, start, tmp_path, cleanup):
    proxy, port = cleanup.enter_context(TunnelProxy(fleet.port)), free_port()
    file, used_up = tmp_path / "invitation.json", fleet.invite(uses=0)
    # Nothing listens on that port, so only the proxy leads to the broker.
    route = ["--proxy", proxy.address(), "--broker", f"mqtts://127.0.0.1:{free_port()}"]
    flags = [*box.with_invitation(file), *route]
    edge = start("edge", *flags, "--interval", "20ms", "--http", f"127.0.0.1:{port}")
    edge.wait_for_log("Cannot read the invitation")
    box.play("till")
    with fleet.without_signer():
        shutil.copy(used_up, file)
        edge.wait_for_log(f"Waiting to join as {box.node}. No signer answers")
    edge.wait_for_log("is used up")
    box.play("till", "scale")
    assert re.search("Link: +joining.*is used up", podcourier("status", "--state-dir", box.state_dir).stdout)
    assert re.match("failed: .*is used up", doctor(*flags)["signer"])
    assert json.load(urlopen(f"http://127.0.0.1:{port}/healthz")) == {"status": "joining"}
    with pytest.raises(HTTPError, match="503"):
        urlopen(f"http://127.0.0.1:{port}/readyz")

    one_use = fleet.invite(uses=1)
    assert doctor(*box.with_invitation(one_use))["signer"].startswith("ok: It would admit")
    assert fleet.keys_of(box.node) == []
    shutil.copy(one_use, file)
    box.arrives_whole(fleet.db)
    assert "cryptography" not in Path(f"/proc/{edge.pid}/maps").read_text()
    assert sorted(each.name for each in box.identity.iterdir()) == [
        "ca.crt",
        "site.crt",
        "site.json",
        "site.key",
    ]

    edge.stop()
    file.unlink()
    (box.state_dir / "state.db").write_bytes(b"damaged" * 1000)
    box.change("till")
    with fleet.without_signer():
        podcourier("edge", *box.flags, "--invitation", file, "--once")
        assert doctor(*box.flags)["round trip"].startswith("ok")
    assert box.stored(fleet.db) == box.present()


def test_a_box_that_is_killed_at_each_step_ends_with_one_identity(fleet, box):
    flags, folder = box.with_invitation(fleet.invite(uses=1)), box.identity
    steps = killed_at_each_step(*flags)
    assert steps == ["site.json", "invitation.pem", "site.key", "next.crt", "site.crt"]
    assert fleet.keys_of(box.node) == [1]

    # The site is forgotten and invited again, which takes a new key.
    old_key = (folder / "site.key").read_text()
    revoke(fleet.out, box.node, datetime.now(UTC))
    fleet.reload()
    refused = podcourier("edge", *flags, "--once", check=False)
    assert (refused.returncode, "invite --replace" in refused.stderr) == (1, True)
    assert (folder / "site.key").read_text() == old_key
    assert killed_at_each_step(*box.with_invitation(fleet.invite(site=box.node)), reload=fleet.reload) == [
        *("next.key", "next.crt", "site.key", "site.crt")
    ]
    assert fleet.keys_of(box.node) == [1, 1]


def test_a_box_gets_back_an_expired_or_damaged_certificate_until_its_invitation_is_revoked(fleet, box):
    invitation, certificate = fleet.invite(uses=1), box.identity / "site.crt"
    once = ["edge", *box.with_invitation(invitation), "--once"]
    podcourier(*once)
    whole, saved = certificate.read_text(), invitation.read_text()
    certificate.write_text(certificate_for(fleet, box.node, box.identity / "site.key", 9, -1))
    assert re.search("expired on .* `podcourier invite --replace", doctor(*box.flags)["certificate"])
    podcourier(*once)
    assert certificate.read_text() == whole
    certificate.write_text("\0" * 600)
    podcourier(*once)
    assert certificate.read_text() == whole

    certificate.write_text("")
    inviting.revoke(fleet.out, invitation.parent.name, datetime.now(UTC))
    invitation.write_text(saved)
    fleet.reload()
    refused = podcourier(*once, check=False)
    assert refused.returncode == 1
    assert re.search("is damaged .* the invitation .* was revoked", refused.stderr)


def test_an_enrolled_site_that_is_killed_at_each_step_of_a_renewal_gets_one_certificate(fleet, box):
    fleet.enroll_long_ago(box.node)
    given = fleet.certificate(box.node).read_text()
    assert killed_at_each_step(*box.flags, first=1, **fleet.run_settings(box.node)) == [
        "next.crt",
        "renewed.crt",
    ]
    assert (fleet.keys_of(box.node), fleet.certificate(box.node).read_text()) == ([2], given)
    assert [each.name for each in box.identity.iterdir()] == ["renewed.crt"]


def test_a_site_whose_clock_is_a_year_behind_renews_with_no_outage_once_a_signer_answers(
    fleet, box, start, tmp_path
):
    fleet.enroll_long_ago(box.node)
    (tmp_path / "shift").write_text(str(-365 * 86_400))
    settings = fleet.run_settings(box.node)
    settings["env"] |= {"PYTHONPATH": HERE.parent / "shifted_clock", "SHIFT": tmp_path / "shift"}
    with fleet.without_signer():
        edge = start("edge", *box.flags, **settings)
        edge.wait_for_log("Cannot renew the certificate")
        assert (box.status()["link"], bool(box.status()["renewal_error"])) == ("online", True)
        old_end = fleet.certificate_until(box.node)
        # With a certificate that has ended, only the connection that is open can ask.
        expired = certificate_for(fleet, box.node, fleet.key(box.node), 400, -1)
        fleet.certificate(box.node).write_text(expired)
        edge.wait_for_log("expired")
    edge.wait_for_log("renewed the certificate")
    wait_until(lambda: fleet.certificate_until(box.node) > old_end)
    wait_for_value(lambda: box.status()["renewal_error"], None)
    assert CertificateFile.read(box.identity / "renewed.crt").name == box.node
    assert fleet.states(box.node) == ["online"]
