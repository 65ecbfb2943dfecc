"""The commands of docs/guides/compose.md, in its order, on one stack in a real Docker engine."""

import json
import re

import pytest

from tests.packaging.checkout import copy_checkout
from tests.support import images
from tests.support.hosts import DockerHost
from tests.support.manual import blocks, sections
from tests.support.programs import find_program, wait_for_value, wait_until

pytestmark = pytest.mark.timeout(900)

STEPS = {title: blocks(text, "sh") for title, text in sections("guides/compose.md").items()}
SAMPLES = [["label-printer", "CrashLoopBackOff"], ["price-import", "Completed"], ["till", "Running"]]
SAMPLE_PODS = "SELECT name, status FROM pods WHERE node = 'sample-site' AND NOT stale ORDER BY name"
TILL_RESTARTS = "SELECT restarts FROM history WHERE name = 'till' ORDER BY id"


class Stack:
    """A copy of the checkout on a lab host."""

    def __init__(self, host):
        self._host = host
        self._checkout = copy_checkout(host.folder / "checkout")
        plugins = host.folder / "client" / "cli-plugins"
        plugins.mkdir()
        (plugins / "docker-compose").symlink_to(find_program("docker-compose"))
        self._variables = {
            "DOCKER_BUILDKIT": 0,
            "KUBECACHEDIR": host.folder / "kubectl",
            "PYTHON_IMAGE": images.python_image(host),
            "MOSQUITTO_IMAGE": images.mosquitto_image(host),
            "POSTGRES_IMAGE": images.postgres_image(host),
            "ETCD_IMAGE": images.etcd_image(host),
            "APISERVER_IMAGE": images.apiserver_image(host),
        }

    def shell(self, script, check=True):
        settings = {"cwd": self._checkout, "env": self._variables, "input": "", "timeout": 800}
        return self._host.run("sh", "-ec", script, check=check, **settings).stdout

    def query(self, statement):
        rows = self.shell(f'docker compose exec db psql -U podcourier -At -c "{statement}"')
        return [row.split("|") for row in rows.splitlines()]

    def containers(self):
        found = json.loads(
            self.shell("docker inspect $(docker compose --profile kubernetes ps --all --quiet)")
        )
        return {each["Config"]["Labels"]["com.docker.compose.service"]: each for each in found}

    def secret(self, name):
        return self.shell(f"docker compose exec cloud cat /secrets/{name}").strip()

    def restart_the_till(self, count):
        path = self._checkout / "deploy" / "compose" / "pods" / "samples.yaml"
        path.write_text(re.sub(r"restartCount: \d+", f"restartCount: {count}", path.read_text(), count=1))


@pytest.fixture(scope="module")
def started():
    """The stack, and what the first steps printed."""
    with DockerHost() as host:
        stack = Stack(host)
        try:
            yield stack, stack.shell(*STEPS["Start"])
        finally:
            print(stack.shell("docker compose --profile kubernetes logs --tail 30", check=False))


@pytest.fixture
def stack(started):
    return started[0]


def test_with_no_setup_it_shows_pods(stack):
    _, get_pods, _ = STEPS["Start"][0].splitlines()
    # An edge is healthy before it has delivered, so `up --wait` can return a moment before the pods are stored.
    wait_for_value(lambda: stack.query(SAMPLE_PODS), SAMPLES)
    printed = stack.shell(get_pods)
    assert all(re.search(rf"{name} .* {status}", printed) for name, status in SAMPLES), printed

    health = {
        name: each["State"].get("Health", {}).get("Status") for name, each in stack.containers().items()
    }
    assert health == {"setup": None} | dict.fromkeys(["broker", "db", "cloud", "edge"], "healthy")


def test_the_image_runs_as_65532_with_both_extras_and_a_store_that_it_can_write(stack):
    assert stack.shell("docker run --rm podcourier:local --version").startswith("podcourier, version")
    script = (
        "import os, psycopg, podcourier.edge.sources.cri.source; "
        "from podcourier.cloud.store.database import open_store; "
        "print(os.getuid(), open_store(None))"
    )
    printed = stack.shell(f"docker run --rm --read-only --entrypoint python podcourier:local -c '{script}'")
    assert printed.split() == ["65532", "/var/lib/podcourier/podcourier.db"]


def test_the_cloud_takes_a_receiver_from_a_variable_and_has_apprise_for_it(stack):
    script = 'import os, apprise; print(os.environ["PODCOURIER_NOTIFY"])'
    run = f"docker compose run --rm --no-deps --entrypoint python cloud -c '{script}'"
    assert (
        stack.shell(f"PODCOURIER_NOTIFY=ntfy://pager.example/shops {run}") == "ntfy://pager.example/shops\n"
    )


def test_the_dashboard_answers_only_to_the_printed_token(started):
    stack, printed = started
    curl = "curl --silent --noproxy '*' --write-out ' %{http_code}' http://127.0.0.1:8080"
    assert stack.shell(f"{curl}/").endswith(" 200")
    assert stack.shell(f"{curl}/api/v1/pods").endswith(" 401")
    assert "label-printer" in stack.shell(f"{curl}/api/v1/pods --oauth2-bearer {printed.split()[-1]}")


def test_postgres_answers_on_the_host_only_to_its_password(stack):
    psql = "psql -At -w postgres://podcourier@127.0.0.1:15432 -c 'SELECT count(*) FROM pods' 2>&1"
    assert "authentication failed" in stack.shell(f"PGPASSWORD=podcourier {psql}", check=False)
    assert stack.shell(f"PGPASSWORD={stack.secret('postgres-password')} {psql}") == "3\n"


def test_no_secret_is_in_a_log_or_in_a_containers_settings(stack):
    shown = stack.shell("docker compose logs") + json.dumps(stack.containers())
    assert "listening" in shown
    assert not [name for name in ("postgres-password", "dashboard-token") if stack.secret(name) in shown]


def test_changes_made_while_the_broker_is_down_reach_postgres_across_a_restart_of_the_edge(stack):
    stop_broker, show_status, start_broker, show_history = STEPS["Try an outage"]

    def backlog():
        return json.loads(stack.shell(f"{show_status.strip()} -o json"))["backlog"]

    stack.shell(stop_broker)
    for count in (1, 2):
        stack.restart_the_till(count)
        wait_for_value(backlog, count)
    stack.shell("docker compose kill edge; docker compose up --detach --no-deps --force-recreate edge")
    assert stack.query(TILL_RESTARTS) == [["0"]]

    stack.shell(start_broker)
    wait_for_value(lambda: stack.query(TILL_RESTARTS), [["0"], ["1"], ["2"]], timeout=120)
    assert re.findall(r"till +\| +(\d)", stack.shell(show_history)) == ["0", "1", "2"]


def test_the_kubernetes_profile_joins_a_running_stack_and_shows_the_site_in_kubectl(stack):
    add, kubectl, remove = STEPS["Add kubectl"]
    expected = [r"node/sample-site +Ready", *(rf"pod/{name}-\S+ +\S+ +{status}" for name, status in SAMPLES)]
    expected += [
        "no crash is on record for container import ",
        "container printer of label-printer .* crashed",
    ]

    def not_shown():
        printed = stack.shell(kubectl, check=False)
        return [line for line in expected if not re.search(line, printed)]

    stack.shell(add)
    wait_for_value(not_shown, [], timeout=180)
    wait_for_value(lambda: stack.query("SELECT DISTINCT forward_state FROM pods"), [["done"]])

    published = {
        name: [(port["HostIp"], port["HostPort"]) for ports in bindings.values() for port in ports]
        for name, each in stack.containers().items()
        if (bindings := each["HostConfig"]["PortBindings"])
    }
    ports = {"broker": "1883", "db": "15432", "cloud": "8080", "apiserver": "7443"}
    assert published == {name: [("127.0.0.1", port)] for name, port in ports.items()}

    token = stack.secret("dashboard-token")
    stack.shell(remove)
    assert stack.query("SELECT DISTINCT forward_state FROM pods") == [["off"]]
    assert stack.secret("dashboard-token") == token


def test_a_restored_store_catches_up_with_the_site(stack):
    back_up, restore = STEPS["Back up and restore"]
    stack.shell(back_up)
    stack.restart_the_till(3)
    wait_until(lambda: ["3"] in stack.query(TILL_RESTARTS))
    stack.restart_the_till(4)
    wait_until(lambda: ["4"] in stack.query(TILL_RESTARTS))

    stack.shell(restore)
    wait_until(lambda: ["4"] in stack.query(TILL_RESTARTS), timeout=120)
    assert ["3"] not in stack.query(TILL_RESTARTS)


def test_the_edge_can_report_the_stack_itself(stack):
    stack.shell(*STEPS["Report this machine's containers"])
    running = "SELECT workload FROM pods WHERE node = 'this-machine' AND ready ORDER BY workload"
    wait_for_value(lambda: stack.query(running), [["broker"], ["cloud"], ["db"], ["edge"]])


def test_stopping_leaves_no_container_and_keeps_the_data(stack):
    stack.shell(*STEPS["Stop"])
    assert stack.shell("docker ps --all --quiet") == ""
    assert {"podcourier_db", "podcourier_edge", "podcourier_secrets"} <= set(
        stack.shell("docker volume ls -q").split()
    )
