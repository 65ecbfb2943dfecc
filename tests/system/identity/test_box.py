"""Real edges that join and renew."""

import asyncio
import json
import re
import shutil
import sys
from datetime import UTC, datetime
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest

from podcourier.edge.identity.login import RELOAD_AFTER_FORGET, Login
from podcourier.edge.identity.requests import ask_to_renew
from podcourier.enroll import inviting
from podcourier.enroll.fleet import revoke
from podcourier.link.async_client import connect_async
from podcourier.link.broker import Broker
from podcourier.link.credentials import BadCredentials
from podcourier.link.identity.messages import Answer, Refusal, request_hash
from podcourier.link.identity.signing import seal
from podcourier.link.tls.certificate_file import CertificateFile
from tests.edge.identity.certificates import certificate_for
from tests.enroll.fleets import EnrolledFleet
from tests.link.test_proxy import TunnelProxy
from tests.support.network.ports import free_port
from tests.support.programs import podcourier, wait_for_value, wait_until

HERE = Path(__file__).parent
JOINED_FILES = ["ca.crt", "site.crt", "site.json", "site.key"]
ONCE = ("--once", "--timeout", "90s")


def doctor(*flags):
    checks = json.loads(podcourier("doctor", *flags, "--timeout", "60s", "-o", "json", check=False).stdout)
    return {check["check"]: f"{check['verdict']}: {check['detail']}" for check in checks}


def killed_at_each_step(*flags, **settings):
    """The files before which `edge --once` was killed, until it delivered."""
    program = [sys.executable, HERE / "killed_at_each_step.py"]
    return podcourier("edge", *flags, *ONCE, program=program, **settings).stdout.split()


def files_in(folder):
    return sorted(each.name for each in folder.iterdir())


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
    status = ["status", "--state-dir", box.state_dir]
    wait_until(lambda: re.search("Link: +joining.*is used up", podcourier(*status).stdout))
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
    assert files_in(box.identity) == JOINED_FILES

    edge.stop()
    file.unlink()
    (box.state_dir / "state.db").write_bytes(b"damaged" * 1000)
    box.change("till")
    with fleet.without_signer():
        podcourier("edge", *box.flags, "--invitation", file, *ONCE)
        assert doctor(*box.flags)["round trip"].startswith("ok")
    assert box.stored(fleet.db) == box.present()


def test_a_box_that_is_killed_at_each_step_of_joining_and_renewing_ends_with_one_identity(fleet, box):
    flags = box.with_invitation(fleet.invite(uses=1))
    key, certificate = box.identity / "site.key", box.identity / "site.crt"

    def steps_to_one_identity(flags):
        box.change("till")
        steps = killed_at_each_step(*flags)
        assert (files_in(box.identity), box.stored(fleet.db)) == (JOINED_FILES, box.present())
        return steps

    joining = ["ca.crt", "site.json", "invitation.pem", "site.key", "next.crt", "site.crt"]
    assert steps_to_one_identity(flags) == joining
    first_key = key.read_text()

    certificate.write_text(aged := certificate_for(fleet, box.node, key, age=300, left=65))
    assert steps_to_one_identity(flags) == ["next.crt", "site.crt"]
    assert certificate.read_text() != aged
    assert (fleet.keys_of(box.node), key.read_text()) == ([1], first_key)

    # The site's key is revoked, and it takes a new one from a replacing invitation.
    revoke(fleet.out, box.node, datetime.now(UTC))
    fleet.enroll(box.node)  # Else the ACL would deny the name until one more reload.
    fleet.reload()
    refused = podcourier("edge", *flags, *ONCE, check=False)
    assert (refused.returncode, "invite --replace" in refused.stderr, key.read_text()) == (1, True, first_key)
    replacing = ["invitation.pem", "next.key", "next.crt", "site.key", "site.crt"]
    assert steps_to_one_identity(box.with_invitation(fleet.invite(site=box.node))) == replacing
    assert key.read_text() != first_key
    assert fleet.keys_of(box.node) == [1, 1]


def test_a_box_gets_back_an_expired_or_damaged_certificate_until_its_invitation_is_revoked(fleet, box):
    invitation, certificate = fleet.invite(uses=1), box.identity / "site.crt"
    once = ["edge", *box.with_invitation(invitation), *ONCE]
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
    refused = podcourier(*once, "--timeout", "1h", check=False)  # It must not wait for that.
    assert refused.returncode == 1
    assert re.search("is damaged .* the invitation .* was revoked", refused.stderr)


def test_a_box_that_replaces_a_forgotten_site_says_that_the_broker_must_reload(fleet, box, start):
    fleet.enroll(box.node)
    revoke(fleet.out, box.node, datetime.now(UTC))
    fleet.reload()
    edge = start("edge", *box.with_invitation(fleet.invite(site=box.node)))
    edge.wait_for_log(RELOAD_AFTER_FORGET)
    assert RELOAD_AFTER_FORGET in doctor(*box.flags)["acl"]


def test_an_enrolled_site_that_is_killed_at_each_step_of_a_renewal_gets_one_certificate(fleet, box):
    fleet.enroll_long_ago(box.node)
    given = fleet.certificate(box.node).read_text()
    assert killed_at_each_step(*box.flags, **fleet.run_settings(box.node)) == ["next.crt", "renewed.crt"]
    assert (fleet.keys_of(box.node), fleet.certificate(box.node).read_text()) == ([2], given)
    assert files_in(box.identity) == ["renewed.crt"]


def test_a_site_whose_clock_is_a_year_behind_renews_with_no_outage_once_a_signer_answers(
    fleet, box, start, tmp_path
):
    fleet.enroll_long_ago(box.node)
    (tmp_path / "shift").write_text(str(-365 * 86_400))
    settings = fleet.run_settings(box.node)
    settings["env"] |= {"PYTHONPATH": HERE.parent / "shifted_clock", "SHIFT": tmp_path / "shift"}
    with fleet.without_signer():
        edge = start("edge", *box.flags, "--heartbeat", "10s", **settings)  # A busy machine must miss none.
        edge.wait_for_log("Cannot renew the certificate")
        wait_for_value(lambda: (box.status()["link"], bool(box.status()["renewal_error"])), ("online", True))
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


def test_only_the_cas_answer_for_this_request_name_and_key_counts(fleet, tmp_path):
    fleet.enroll("shop-1")
    other = EnrolledFleet(tmp_path / "other", "shop-1")
    site, key = fleet.broker("shop-1"), fleet.key("shop-1")
    signer = Broker.parse(fleet.url, ca_file=fleet.ca, cert_file=fleet.out / "signer" / "login.pem")
    right, no = certificate_for(fleet, "shop-1", key), Refusal(cause="key-revoked", message="No.")

    def answers(request):
        def answer(by=fleet, to=request, **content):
            return seal(Answer(request=request_hash(to), **content), by.pair("ca").key)

        return [
            b"\xff not JSON",
            b"x" * 100_000,
            answer(),
            answer(by=other, refusal=no),
            answer(to=b"an earlier request", refusal=no),
            answer(by=other, certificate=certificate_for(other, "shop-1", key)),
            answer(certificate=certificate_for(other, "shop-1", key)),
            answer(certificate=certificate_for(fleet, "shop-2", key)),
            answer(certificate=certificate_for(fleet, "shop-1", other.key("shop-1"))),
            answer(certificate=right),
        ]

    async def renew():
        async with connect_async(signer, "test") as client:
            await client.subscribe(site.topics.renew("shop-1"))
            asking = asyncio.create_task(ask_to_renew(Login("shop-1", site), fleet.ca, patience=60))
            request = (await asyncio.wait_for(anext(client.messages), 60)).payload
            assert b"PRIVATE KEY" not in request
            for payload in answers(request):
                await client.publish(site.topics.renewed("shop-1"), payload)
            return await asking

    with fleet.without_signer():
        assert asyncio.run(renew()) == right
    with pytest.raises(BadCredentials, match=r"other.*ca\.crt lacks the CA"):
        asyncio.run(ask_to_renew(Login("shop-1", site), other.ca, patience=60))
