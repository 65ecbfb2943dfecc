import json

import standardwebhooks

from tests.support.programs import podcourier
from tests.support.receivers import Answer, Hook, Mailbox

SECRET = "whsec_c2VjcmV0"


def test_each_receiver_gets_a_test_message_only_on_request_and_no_url_is_shown(mosquitto, tmp_path):
    (tmp_path / "hook.secret").write_text(SECRET)
    with Hook() as signed, Hook() as gone, Mailbox() as mailbox:
        gone.answer = Answer(410)
        (tmp_path / "receivers.url").write_text(f"{mailbox.url}\n{gone.url}/hunter2\nslack://hunter2\n")
        (tmp_path / "rules.yaml").write_text(f"notify:\n- {{url: '{signed.url}', secret_file: hook.secret}}")

        def verdicts(*flags):
            settings = ["--broker", mosquitto.url, "--db", "fleet.db", "--timeout", "0.2s", "-o", "json"]
            receivers = ["--notify", "@receivers.url", "--rules", "rules.yaml"]
            done = podcourier("doctor", *settings, *receivers, *flags, check=False, cwd=tmp_path)
            assert "hunter2" not in done.stdout + done.stderr
            found = [each for each in json.loads(done.stdout) if each["check"] == "receiver"]
            return [each["verdict"] for each in found], [each["detail"] for each in found]

        assert verdicts()[0] == ["failed", "ok", "ok", "ok"]
        assert (signed.requests, gone.requests, mailbox.mails) == ([], [], [])
        found, details = verdicts("--send-test")

    assert found == ["failed", "ok", "failed", "ok"]
    assert "HTTP 410 Gone" in details[2] and "from line 2 of the rules" in details[3]
    (request,), (mail,) = signed.requests, mailbox.mails
    data = standardwebhooks.Webhook(SECRET).verify(request.body, dict(request.headers))["data"]
    assert data == {"title": "A test message from podcourier", "incidents": []}
    assert mail["subject"] == data["title"]
