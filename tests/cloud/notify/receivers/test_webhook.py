"""The webhook, and the HTTP that it shares with Alertmanager."""

import base64
import time
from email.utils import formatdate

import pytest
import standardwebhooks

from podcourier.cloud.notify.receivers import open_receiver
from podcourier.cloud.process.routes import read_secret
from podcourier.errors import UsageError
from tests.support.programs import wait_until
from tests.support.receivers import Answer, Hook
from tests.support.samples.messages import incident, message

KEY = bytes(range(64))
SECRET = base64.b64encode(KEY).decode()


def test_the_verifier_takes_each_attempt_which_is_signed_anew_under_one_id(hook):
    sent = message(incident(cause="café \ud83d", log="panic\n"))
    receiver = open_receiver(hook.url, f"whsec_{SECRET}")
    hook.next_answers.append(Answer(503))
    assert receiver.send(sent).outcome == "failed"
    wait_until(lambda: int(time.time()) > int(hook.requests[0].headers["webhook-timestamp"]))
    assert receiver.send(sent).outcome == "delivered"

    data = {"title": "till is down at shop-17", "incidents": sent.incidents}
    for request in hook.requests:
        verified = standardwebhooks.Webhook(KEY).verify(request.body, dict(request.headers))
        assert verified == {"type": "incidents", "timestamp": sent.timestamp, "data": data}
        assert (request.headers["webhook-id"], request.headers["content-type"]) == (
            sent.id,
            "application/json",
        )
    assert len({request.headers["webhook-signature"] for request in hook.requests}) == 2


@pytest.mark.parametrize(
    "saved",
    [
        f"{SECRET}\n".encode(),
        f"whsec_{SECRET.rstrip('=')}".encode(),
        f'"whsec_{SECRET}" \r\n'.encode("utf-16"),
        f"{SECRET[:64]}\n{SECRET[64:]}\n\n".encode("utf-8-sig"),
    ],
    ids=["bare", "unpadded", "windows", "wrapped"],
)
def test_a_secret_signs_however_it_was_saved(saved, hook, tmp_path):
    (tmp_path / "secret").write_bytes(saved)
    open_receiver(hook.url, read_secret(tmp_path / "secret")).send(message(incident()))
    assert standardwebhooks.Webhook(KEY).verify(hook.requests[0].body, dict(hook.requests[0].headers))


@pytest.mark.parametrize("saved", ["", "whsec_\n", "hunter2 is my secret", "hunter2-x", "hunter2ab"])
def test_a_secret_that_is_not_base64_is_refused_and_not_repeated(saved, tmp_path):
    (tmp_path / "secret").write_text(saved)
    with pytest.raises(UsageError, match="openssl rand") as refusal:
        read_secret(tmp_path / "secret")
    assert "hunter2" not in str(refusal.value).replace(str(tmp_path), "")


def test_a_login_and_a_signed_query_go_out_as_written(hook):
    url = hook.url.replace("http://", "HTTP://ops:p%40ss%C3%A9@") + "?sp=%2Frun&sig=a%3D"
    assert open_receiver(url).send(message(incident())).outcome == "delivered"
    (request,) = hook.requests
    assert request.path == "/hook?sp=%2Frun&sig=a%3D"
    assert request.headers["authorization"] == f"Basic {base64.b64encode('ops:p@ssé'.encode()).decode()}"
    assert "webhook-signature" not in request.headers


def test_each_answer_has_its_outcome_and_no_redirect_is_followed(hook):
    outcomes = {
        "delivered": [200, 202],
        "failed": [302, 307, 408, 429, 500, 503],
        "refused": [308, 400, 401, 410],
    }
    with Hook() as elsewhere:
        for outcome, statuses in outcomes.items():
            for status in statuses:
                hook.answer = Answer(status, {"Location": elsewhere.url}, b"Cannot POST /hook")
                attempt = open_receiver(hook.url).send(message(incident()))
                assert attempt.outcome == outcome, status
                assert outcome == "delivered" or (
                    str(status) in attempt.problem and "hook" not in attempt.problem
                )
        assert elsewhere.requests == []


def test_retry_after_is_seconds_or_a_date_and_at_most_an_hour(hook):
    def wait_for(header):
        hook.answer = Answer(429, {"Retry-After": header})
        return open_receiver(hook.url).send(message(incident())).retry_after_s

    assert [wait_for(each) for each in (7, 10**9, -1, "nan", "soon")] == [7, 3600, None, None, None]
    assert 500 < wait_for(formatdate(time.time() + 600, usegmt=True)) <= 600


def test_an_endless_answer_is_not_read(hook):
    hook.answer = Answer(200, {"Content-Length": 10**12})
    assert open_receiver(hook.url).send(message(incident())).outcome == "delivered"


def test_a_receiver_that_hangs_is_down_or_has_no_tls_is_tried_again(hook):
    receiver, sent = open_receiver(hook.url), message(incident())
    assert "TLS failed" in open_receiver(hook.url.replace("http", "https")).send(sent).problem
    receiver.endpoint.deadline_s = 0.1
    hook.answering.clear()
    assert receiver.send(sent)[:2] == ("failed", "It did not answer in time.")
    hook.stop()
    receiver.endpoint.deadline_s = 60
    assert receiver.send(sent)[:2] == ("failed", "It cannot be reached: connection refused.")


@pytest.mark.parametrize(
    "url",
    [
        "pager.example/hunter2",
        "https:///hunter2",
        "https://ops:hunter2/x@pager.example",
        "https://pager.example:99999/hunter2",
        "https://[hunter2/",
        "https://pager..example/hunter2",
        "https://pager.example/hunter2 https://other.example",
        "https://pager.example/hunter2\nHost: other",
        "alertmanager://ops:hunter2@pager.example",
        "alertmanager+http://",
        "hunter2://token",
        "slack://hunter2",
    ],
)
def test_a_bad_url_is_refused_and_not_repeated(url, caplog):
    caplog.set_level(1)
    with pytest.raises(UsageError) as refusal:
        open_receiver(url)
    assert "hunter2" not in f"{refusal.value} {refusal.value.__context__} {caplog.text}"
