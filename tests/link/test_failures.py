"""Each kind of connection failure has its own message, which is the same on every attempt."""

import asyncio
import codecs
import socket
import ssl
import subprocess
from dataclasses import replace
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from podcourier.enroll.fleet import revoke
from podcourier.errors import PodcourierError
from podcourier.link import async_client, failures
from podcourier.link.broker import Broker
from podcourier.link.credentials import tls_context
from podcourier.link.tls.alerts import REVOKED
from tests.enroll.fleets import DAY, EnrolledFleet
from tests.support.network.ports import free_port
from tests.support.programs import find_program, wait_until
from tests.support.servers import Mosquitto


def connect(broker):
    async def once():
        async with async_client.connect_async(broker, "test"):
            pass

    asyncio.run(once())


def failure(broker, attempts=8):
    texts = set()
    for _ in range(attempts):
        with pytest.raises(PodcourierError) as raised:
            connect(broker)
        texts.add(str(raised.value))
    [text] = texts
    return text


@pytest.fixture
def today(monkeypatch):
    """What a message says of the clock. The clock stands still, or midnight would change the message."""
    now = datetime.now(UTC)
    monkeypatch.setattr(failures, "datetime", SimpleNamespace(now=lambda _: now))
    return f"This machine's clock says {now:%Y-%m-%d}"


def test_a_closed_port():
    assert "connection was refused" in failure(Broker.parse(f"mqtt://127.0.0.1:{free_port()}"))


def test_a_server_that_never_answers_times_out_and_is_hung_up_on(monkeypatch):
    monkeypatch.setattr(async_client, "CONNECT_TIMEOUT_S", 0.3)

    def sent_before_hanging_up():
        assert "timed out" in failure(Broker.parse(f"mqtt://127.0.0.1:{server.getsockname()[1]}"), 1)
        with server.accept()[0] as accepted:
            accepted.settimeout(30)
            return accepted.makefile("rb").read()

    with socket.create_server(("127.0.0.1", 0)) as server:
        assert b"MQTT" in wait_until(sent_before_hanging_up)  # A busy machine may time out before it sends.


@pytest.mark.parametrize(
    ("scheme", "expected"),
    [("mqtts", "did not answer in TLS"), ("wss", "did not answer in TLS"), ("ws", "not offer a WebSocket")],
)
def test_the_wrong_scheme_for_a_plain_port(mosquitto, scheme, expected):
    assert expected in failure(Broker.parse(f"{scheme}://127.0.0.1:{mosquitto.port}"))


def test_plain_mqtt_to_a_tls_port(fleet):
    assert "write mqtts://" in failure(Broker.parse(fleet.start().url.replace("mqtts", "mqtt")))


def test_a_broker_from_an_unknown_ca(fleet, tmp_path):
    ours = fleet.start().broker("shop-1")
    other = EnrolledFleet(tmp_path / "other")
    assert "not signed by a CA that this system trusts" in failure(replace(ours, ca_file=None), 1)
    assert f"not signed by the CA in {other.ca}" in failure(replace(ours, ca_file=other.ca))


def test_a_broker_under_another_name(fleet):
    fleet.configure("127.0.0.1", f"127.0.0.1\nlistener {fleet.port} 127.0.0.2")
    broker = fleet.start().broker("shop-1", f"mqtts://127.0.0.2:{fleet.port}")
    assert "not for the name 127.0.0.2" in failure(broker)


@pytest.mark.parametrize(
    ("holder", "whose"), [("broker", "the broker's certificate"), ("shop-1", "our certificate")]
)
@pytest.mark.parametrize(("starts", "fault"), [(-9 * DAY, "expired"), (DAY, "not yet valid")])
def test_a_certificate_outside_its_dates_names_the_clock(fleet, today, holder, whose, starts, fault):
    fleet.set_dates(holder, starts, starts + 5 * DAY)
    text = failure(fleet.start().broker("shop-1"))
    assert f": {whose}" in text and fault in text and today in text


def test_an_expired_ca_is_not_blamed_on_the_broker(fleet, today):
    fleet.set_dates("ca", -9 * DAY, -DAY)
    text = failure(fleet.start().broker("shop-1"))
    assert f"the CA certificate {fleet.ca} expired on" in text and today in text


def test_no_client_certificate(fleet):
    assert "wants a client certificate" in failure(fleet.start().broker(None), 30)


def test_a_client_certificate_from_another_fleet(fleet, tmp_path):
    stranger = EnrolledFleet(tmp_path / "other", "shop-1").broker("shop-1", fleet.start().url)
    assert "does not know the CA that signed our" in failure(replace(stranger, ca_file=fleet.ca))


def test_a_revoked_certificate(fleet, tmp_path, monkeypatch):
    kept = tmp_path / "kept.key"
    kept.write_bytes(fleet.key("shop-1").read_bytes())
    broker = replace(fleet.broker("shop-1"), key_file=kept)
    revoke(fleet.out, "shop-1", datetime.now(UTC))
    fleet.start()
    assert "site.crt is revoked" in failure(broker, 30)

    def with_tls_1_2(*files):
        context = tls_context(*files)
        context.maximum_version = ssl.TLSVersion.TLSv1_2
        return context

    monkeypatch.setattr("podcourier.link.broker.tls_context", with_tls_1_2)
    assert "site.crt is revoked" in failure(broker)
    assert broker.tls_alerts.last == REVOKED  # An agent asks for another certificate when it sees this.


def test_an_old_refusal_is_not_blamed_for_a_later_failure(fleet):
    broker = fleet.start().broker(None)
    assert "wants a client certificate" in failure(broker, 1)
    fleet.stop()
    assert "connection was refused" in failure(broker, 1)


def test_a_refused_login_shows_no_password(tmp_path):
    users = tmp_path / "users"
    subprocess.run([find_program("mosquitto_passwd"), "-b", "-c", users, "shop-1", "right"], check=True)
    server = Mosquitto(tmp_path, f"password_file {users}")
    try:
        wrong = failure(Broker.parse(f"mqtt://shop-1:hunter2@127.0.0.1:{server.port}"))
        assert "refused the login" in wrong and "Check --username" in wrong and "hunter2" not in wrong
        assert "Give --username and --password-file" in failure(Broker.parse(server.url))
    finally:
        server.kill()


def test_each_bad_file_is_named(fleet, tmp_path):
    good = fleet.broker("shop-1")
    encrypted, binary = tmp_path / "encrypted.key", tmp_path / "ca.der"
    openssl = find_program("openssl")
    subprocess.run(
        [openssl, "pkey", "-in", good.key_file, "-aes128", "-passout", "pass:x", "-out", encrypted]
    )
    subprocess.run([openssl, "x509", "-in", good.ca_file, "-outform", "der", "-out", binary])
    for files, expected in [
        ({"ca_file": tmp_path / "none"}, f"Cannot read the CA file {tmp_path}/none: No such file"),
        ({"ca_file": good.key_file}, "holds no certificate"),
        ({"ca_file": binary}, "PEM"),
        ({"cert_file": tmp_path}, f"Cannot read the certificate {tmp_path}: Is a directory"),
        ({"key_file": None}, "holds no private key. Give --key-file"),
        ({"key_file": fleet.key("shop-2")}, "do not belong together"),
        ({"key_file": encrypted}, "is encrypted"),
    ]:
        assert expected in failure(replace(good, **files), 1)


def test_files_that_went_through_windows_still_work(fleet):
    broker = fleet.start().broker("shop-1")
    for path in (broker.ca_file, broker.cert_file, broker.key_file):
        path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n"))
    connect(broker)
    fleet.process.wait_for_log("u'shop-1'")
