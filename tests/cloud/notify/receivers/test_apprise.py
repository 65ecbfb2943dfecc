"""What Apprise really sends. A hosted service's requests are turned to loopback."""

import json
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
import requests

from podcourier.cloud.notify.receivers import open_receiver
from tests.support.receivers import Answer, Hook, Mailbox
from tests.support.samples.messages import DASHBOARD, crash, incident, message

MARKUP = [
    *("<!channel>", "<@U123>", "@everyone", "@here", "@channel", "<at>ops</at>", "&#64;all", "~town-square"),
    *("<script>", "<a href=x>", "[click](x)", "https://evil", "www.evil", "**bold**", "```"),
]
HOSTILE = incident(
    workload="<!here> @all",
    namespace="[a](b)",
    cause="locked\r\nBcc: x@evil.example " + " ".join(MARKUP[:4]),
    log=" ".join(MARKUP[4:]) + "\npanic: out_of_paper",
)
TEAMS = f"workflow://teams.invalid/{'a' * 32}/{'b' * 43}"
TELEGRAM = f"tgram://123456789:{'a' * 35}/42"
# Each service's URL, and the most characters that it takes in one text.
SERVICES = {
    "slack://T000/B000/token": 3000,
    "slack://T000/B000/token?blocks=yes&format=markdown": 3000,
    TEAMS: 1000,
    f"discord://{'1' * 18}/{'a' * 64}": 2000,
    f"discord://{'1' * 18}/{'a' * 64}?format=markdown": 2000,
    TELEGRAM: 4096,
    f"{TELEGRAM}?format=markdown": 4096,
    f"mmost://chat.invalid/{'a' * 26}": 4000,
    "ntfy://ntfy.invalid/fleet": 4096,
    "ntfy://ntfy.invalid/fleet?format=markdown": 4096,
    "json://hook.invalid": 32768,
}


@pytest.fixture
def sent_to(hook, monkeypatch):
    """Sends a message to a service, and gives every text in its request."""
    request = requests.Session.request
    monkeypatch.setattr(
        requests.Session,
        "request",
        lambda session, method, url, **rest: request(session, method, hook.url + urlsplit(url).path, **rest),
    )

    def sent_to(url, sent):
        assert open_receiver(url).send(sent).outcome == "delivered"
        texts = []
        json.loads(hook.requests.pop().body, object_hook=lambda found: texts.extend(found.values()))
        assert hook.requests == []
        return [text for text in texts if isinstance(text, str)]

    return sent_to


@pytest.fixture(scope="module")
def mailbox():
    with Mailbox() as mailbox:
        yield mailbox


@pytest.mark.parametrize("url", SERVICES)
def test_a_sites_text_is_no_mention_or_markup_and_our_link_is_whole(url, sent_to):
    text = "\n".join(sent_to(url, message(HOSTILE)))
    unescaped = text.replace("\\", "").replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
    assert [each for each in [*MARKUP, "@all", "[a](b)"] if each in unescaped] == []
    assert "panic: out_of_paper" in unescaped and "is down at shop-17" in unescaped
    assert HOSTILE["url"] in text


@pytest.mark.parametrize(("url", "most"), SERVICES.items())
def test_the_largest_message_is_one_request_within_the_services_size(url, most, sent_to):
    kinds = ["node-failing", "workload-down", "workload-missing", "crash-loop", "node-offline"]
    long = {"cause": "&語" * 500, "log": f"{'<&語' * 100}\n" * 13, "labels": {"region": "é" * 253}}
    incidents = [
        incident(kinds[n % 5], f"{n % 7}{'x' * 250}", f"{n}{'語' * 250}", ended=n % 2 or None, **long)
        for n in range(20)
    ]
    texts = sent_to(url, message(*incidents))
    assert max(len(text.encode()) for text in texts) <= most
    assert any(DASHBOARD in text for text in texts)


def test_telegram_gets_no_command_to_tap(sent_to):
    text = "".join(sent_to(TELEGRAM, message(incident(log="try 10.0.0.5 or /start in /srv/app"))))
    assert ("10.0.0.5" in text, "/start" in text, "/srv/app" in text) == (True, False, True)


@pytest.mark.parametrize("form", ["", "&format=html"])
def test_a_mail_server_takes_a_return_and_a_sites_text_adds_no_header_or_tag(form, mailbox):
    back = incident("node-offline", started=130, ended=2, cause="it lost power")
    back |= {"crashes": [crash("scale", 70, "no device")], "crashes_total": 1}
    assert (
        open_receiver(mailbox.url + form).send(message(back, HOSTILE, occasion="return")).outcome
        == "delivered"
    )
    mail = mailbox.mails.pop()
    assert mail["subject"].startswith("shop-17 is back after 2 h 8 min") and "bcc" not in mail
    body = mail.get_body().get_content()
    assert mail.get_body().get_content_subtype() == ("html" if form else "plain")
    assert all(words in body for words in ("it lost power", "scale crashed", "no device", back["url"]))
    assert [each for each in MARKUP if each in body] == []


def test_a_mail_servers_answer_decides_whether_to_try_again(mailbox):
    receiver, sent = open_receiver(mailbox.url), message(incident())
    receiver.service.request_rate_per_sec = 0
    for mailbox.refusal, outcome in [("451 Later", "failed"), ("550 No", "refused"), (None, "delivered")]:
        assert receiver.send(sent).outcome == outcome


def test_an_http_answer_decides_whether_and_when_to_try_again_and_no_log_has_the_url(hook, caplog):
    caplog.set_level(1)
    receiver, sent = open_receiver(hook.url.replace("http", "json") + "/hunter2"), message(incident())
    with Hook() as elsewhere:
        hook.next_answers += [
            Answer(429, {"Retry-After": 7}),
            Answer(404),
            Answer(307, {"Location": elsewhere.url}),
        ]
        attempts = [receiver.send(sent) for _ in range(3)]
        assert elsewhere.requests == []
    hook.stop()
    attempts.append(receiver.send(sent))
    outcomes = [(each.outcome, each.retry_after_s) for each in attempts]
    assert outcomes == [("failed", 7), ("refused", None), ("failed", None), ("failed", None)]
    assert "connection refused" in attempts[-1].problem
    assert "hunter2" not in f"{attempts} {receiver.name} {caplog.text}"


def test_an_endless_answer_is_read_only_in_part(hook):
    hook.answer = Answer(200, {"Content-Length": 10**12}, bytes(2**21))
    assert open_receiver(hook.url.replace("http", "json")).send(message(incident())).outcome == "delivered"


def test_a_send_that_ends_after_its_deadline_is_not_repeated(hook):
    receiver, sent = open_receiver(hook.url.replace("http", "json")), message(incident())
    receiver.deadline_s = 0.05
    hook.answering.clear()
    assert [receiver.send(sent).outcome for _ in range(2)] == ["failed", "failed"]
    hook.answering.set()
    receiver.deadline_s = 60
    assert (receiver.send(sent).outcome, len(hook.requests)) == ("delivered", 1)


def test_without_the_extra_a_webhook_works_and_the_error_for_slack_names_it():
    script = (
        "import sys; sys.modules.update(apprise=None, requests=None);"
        "from podcourier.cloud.notify.receivers import open_receiver;"
        "print(open_receiver('https://pager.invalid').name); open_receiver('slack://a/b/c')"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.startswith("webhook") and "pip install '.[notify]'" in done.stderr
