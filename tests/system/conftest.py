from contextlib import ExitStack

import pytest

from tests.support.programs import find_program
from tests.support.relay import Relay
from tests.support.scripted import ScriptedSite
from tests.support.servers import Mosquitto
from tests.system.namespaces import Namespace
from tests.system.subscriber import Subscriber


@pytest.fixture
def store(tmp_path):
    """A value for --db, where SQLite alone will do."""
    return str(tmp_path / "store.db")


@pytest.fixture
def site(tmp_path):
    return ScriptedSite(tmp_path / "shop-1", "shop-1")


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def broker_with(tmp_path, cleanup):
    def start_broker(setting):
        broker = Mosquitto(tmp_path, f"allow_anonymous true\n{setting}")
        cleanup.callback(broker.kill)
        return broker

    return start_broker


@pytest.fixture
def relay(mosquitto, cleanup):
    return cleanup.enter_context(Relay(mosquitto.port))


@pytest.fixture
def subscribe(mosquitto, cleanup):
    return lambda *filters: cleanup.enter_context(Subscriber(mosquitto.port, *filters))


@pytest.fixture
def start_cloud(start, mosquitto):
    """Returns once it listens. `via` is a broker or a relay."""

    def start_listening(db, *flags, via=mosquitto, **settings):
        cloud = start("cloud", "--broker", via.url, "--db", db, *flags, **settings)
        cloud.wait_for_log("listening")
        return cloud

    return start_listening


@pytest.fixture
def start_edge(start, mosquitto):
    def start_agent(site, *flags, via=mosquitto, heartbeat="1s", **settings):
        return start(*site.edge_arguments(via.url, heartbeat), *flags, **settings)

    return start_agent


@pytest.fixture
def namespace(tmp_path, cleanup):
    """A network with nothing but its own loopback."""
    setup = f"{find_program('ip')} link set lo up"
    return cleanup.enter_context(Namespace("--net", setup, tmp_path / "namespace.log"))


@pytest.fixture
def mounts(tmp_path, cleanup):
    return lambda setup: cleanup.enter_context(Namespace("--mount", setup, tmp_path / "mounts.log"))
