import pytest

from tests.support.network.relay import Relay
from tests.support.network.subscriber import Subscriber
from tests.support.scripted import ScriptedSite
from tests.support.servers import Mosquitto


@pytest.fixture
def site(tmp_path):
    return ScriptedSite(tmp_path / "shop-1", "shop-1")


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
