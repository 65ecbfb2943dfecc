"""Sites that get out only through an HTTP proxy."""

import base64
from dataclasses import replace

import pytest

from podcourier.errors import UsageError
from podcourier.link.broker import Broker
from podcourier.link.proxy import Proxy
from podcourier.link.sync_client import connect_sync
from tests.enroll.fleets import DEBIAN_MOSQUITTO
from tests.link.test_failures import connect, failure
from tests.support.network.ports import free_port
from tests.support.network.relay import Relay
from tests.support.programs import podcourier
from tests.support.samples.files import save
from tests.support.samples.sites import pod, rows

LOGIN = "shop:s%C3%A9same%2F1"
TOKEN = base64.b64encode("shop:sésame/1".encode())


class TunnelProxy(Relay):
    """Answers CONNECT a line at a time, and carries every tunnel to its one port, whatever the target."""

    def __init__(self, target_port, status=b"200 OK"):
        self.targets, self._status = [], status
        super().__init__(target_port)

    def address(self, login=LOGIN):
        return f"http://{login}@127.0.0.1:{self.port}"

    def _relay(self, near):
        with near.makefile("rb", buffering=0) as request:
            lines = list(iter(lambda: request.readline().strip(), b""))
        self.targets.append(lines[0].split()[1].decode())
        status = self._status if b"Proxy-Authorization: Basic " + TOKEN in lines else b"407 " + lines[-1]
        near.sendall(b"HTTP/1.1 " + status + b"\r\n")
        near.sendall(b"Via: test\r\n\r\n")
        super()._relay(near) if status == b"200 OK" else near.close()


def test_each_command_connects_through_the_proxy(fleet, tmp_path, cleanup, start, store, sqlite_database):
    def settings(holder):
        given = fleet.run_settings(holder)
        # Nothing listens on the URL's port, so only the proxy leads to the broker.
        given["env"] |= {"PODCOURIER_BROKER": f"mqtts://{target}", "PODCOURIER_PROXY": proxy.address()}
        return given

    proxy = cleanup.enter_context(TunnelProxy(fleet.start().port))
    target = f"127.0.0.1:{free_port()}"
    cloud = start("cloud", "--db", store, "--log-level", "debug", **settings("cloud"))
    cloud.wait_for_log("listening")
    site = ["--source", save(tmp_path / "pods.json", [pod("web")]), "--state-dir", tmp_path / "state"]
    edge = podcourier("edge", *site, "--once", "--log-level", "debug", **settings("shop-1"))
    doctor = podcourier("doctor", *site, **settings("shop-1"))

    assert rows(sqlite_database, "SELECT name FROM pods") == [("web",)]
    assert f"through the proxy http://127.0.0.1:{proxy.port}" in doctor.stdout
    assert set(proxy.targets) == {target}
    for secret in ("same", TOKEN.decode()):
        assert secret not in cloud.log + edge.stderr + doctor.stdout + doctor.stderr


def test_a_websocket_passes_through_the_proxy(fleet):
    fleet.use_websockets()
    target = f"127.0.0.1:{free_port()}"
    with TunnelProxy(fleet.start(DEBIAN_MOSQUITTO).port) as proxy:
        broker = replace(fleet.broker("cloud", f"wss://{target}"), proxy=Proxy.parse(proxy.address()))
        connect(broker)
        with connect_sync(broker, "cloud", print):
            pass
    assert proxy.targets == [target, target]


def test_the_proxy_resolves_the_name_and_tls_checks_it(fleet):
    with TunnelProxy(fleet.start().port) as proxy:
        broker = replace(fleet.broker("shop-1", "mqtts://broker.invalid"), proxy=Proxy.parse(proxy.address()))
        assert "not for the name broker.invalid" in failure(broker, 1)
    assert proxy.targets == ["broker.invalid:8883"]


@pytest.mark.parametrize(
    ("login", "status", "expected"),
    [
        ("shop:hunter2", b"200 OK", "refused the login"),
        ("", b"200 OK", "wants a login"),
        (LOGIN, b"403 Forbidden", "Let it CONNECT to port 1883"),
        (LOGIN, b"502", "opened no tunnel (502)"),
        (LOGIN, b"nonsense", "did not answer in HTTP"),
    ],
)
def test_a_refusal_names_the_proxy_and_repeats_none_of_its_text(login, status, expected):
    with TunnelProxy(free_port(), status) as proxy:
        text = failure(Broker.parse("mqtt://[::1]", proxy=proxy.address(login)), 2)
    assert f"the proxy http://127.0.0.1:{proxy.port} " in text and expected in text
    assert "hunter2" not in text and "Basic" not in text
    assert set(proxy.targets) == {"[::1]:1883"}


def test_a_proxy_that_does_not_run():
    broker = Broker.parse("mqtt://broker.invalid", proxy=f"127.0.0.1:{free_port()}")
    assert "cannot be reached (connection refused)" in failure(broker, 2)


@pytest.mark.parametrize(
    "url",
    ["socks5://me:hunter2@host", "http://me:hunter2/x@host", "http://me:hunter2@", "http://a b", "me:1#x@h"],
)
def test_a_bad_url_is_refused_without_its_password(url):
    with pytest.raises(UsageError, match="Write it like") as raised:
        Proxy.parse(url)
    assert "hunter2" not in str(raised.value)
