import csv
import gc
import os
import shutil
import signal
import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from sqlalchemy import Engine, event
from xdist.scheduler import LoadFileScheduling

from podcourier.cloud.store.database import open_store
from tests.support.network.namespaces import Namespace
from tests.support.programs import PODCOURIER, Process, find_program
from tests.support.servers import ControlPlane, Mosquitto, Postgres

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

gc.set_threshold(20_000)  # As the commands set it, which some tests run in this process.

# A shell's background job ignores Ctrl-C, and the commands that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# `make check` leaves these out: they need a cluster, a container host or a browser, or take many seconds each.
SLOW_FIXTURES = {"control_plane", "cluster", "own_cluster", "engine_host", "browser"}
SLOW_PREFIXES = (
    "tests/cli/test_common_mistakes",
    "tests/cli/test_demo",
    "tests/cli/output/test_long_lists",
    "tests/cli/output/test_stalled_pager",
    "tests/cli/reading/test_watch",
    "tests/cloud/assess/incidents/test_fleet",
    "tests/cloud/assess/rules/test_parsing.py::test_aliases_that_multiply",
    "tests/cloud/forward/pods/test_lookup.py::test_the_command_prints",
    "tests/cloud/ingest/test_ingest.py::test_a_node_at_the_pod_limit",
    "tests/cloud/ingest/test_limits",
    "tests/cloud/notify/test_regions",
    "tests/cloud/store/test_deadlines",
    "tests/cloud/web/test_access",
    "tests/cloud/web/test_monitoring",
    "tests/doctor/",
    "tests/edge/sources/faults/",
    "tests/edge/sources/live/",
    "tests/edge/sources/statuses/test_cases.py::test_scan_and_status",
    "tests/edge/state/test_damage.py::test_a_corrupt_file",
    "tests/edge/uplink/test_bad_links",
    "tests/edge/uplink/test_delivery.py::test_f15_an_idle_day",
    "tests/edge/uplink/test_delivery.py::test_the_file_shrinks",
    "tests/edge/uplink/test_logs.py::test_a_crash_every_second",
    "tests/enroll/",
    "tests/link/test_connecting",
    "tests/link/test_failures",
    "tests/link/test_proxy",
    "tests/link/test_transports",
    "tests/manual/test_cloud_service",
    "tests/manual/test_links.py::test_the_readmes_questions",
    "tests/manual/test_pages",
    "tests/packaging/",
    "tests/schemas/test_codec.py::test_any_message_survives",
    "tests/simulation/",
    "tests/soak/",
    "tests/system/",
    "tests/test_benchmarks",
)
BROWSER_TESTS = "tests/cloud/web/browser/"
LONGEST_PREFIXES = (BROWSER_TESTS, "tests/packaging/", "tests/simulation/", "tests/system/test_upgrade")


@event.listens_for(Engine, "connect")
def _as_few_variables_as_sqlite_before_3_32(driver, _):
    if isinstance(driver, sqlite3.Connection):
        driver.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """On some builds of Python 3.11, a finalizer that logs an error while pytest parses a failed test's
    source raises SystemError. That would end the worker, and hide the failure."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.enable()


def pytest_itemcollected(item):
    if SLOW_FIXTURES.intersection(item.fixturenames) or item.nodeid.startswith(SLOW_PREFIXES):
        item.add_marker("slow")


def pytest_collection_modifyitems(items):
    """The longest files start first, so that the workers finish together."""

    def rank(item):
        path = item.nodeid.partition("::")[0]
        return not path.startswith(LONGEST_PREFIXES), not path.startswith((*SLOW_PREFIXES, "tests/cloud/"))

    items.sort(key=rank)


class _ByFile(LoadFileScheduling):
    """One worker gets all the browser's files in a row, so that Chromium and the shared stores start once."""

    def _split_scope(self, nodeid):
        return BROWSER_TESTS if nodeid.startswith(BROWSER_TESTS) else super()._split_scope(nodeid)


def pytest_xdist_make_scheduler(config, log):
    return _ByFile(config, log) if config.getvalue("dist") == "loadfile" else None


def pytest_collection_finish():
    gc.freeze()  # Each full collection would walk every module and test again.


@pytest.fixture
def mosquitto(tmp_path):
    broker = Mosquitto(tmp_path)
    yield broker
    broker.kill()


@pytest.fixture(scope="session")
def postgres():
    """Its files are in memory where there is room, since each new database has hundreds to write and sync."""
    has_room = os.path.isdir("/dev/shm") and shutil.disk_usage("/dev/shm").free > 4 * 2**30
    server = Postgres("/dev/shm" if has_room else None)
    yield server
    server.remove()


@pytest.fixture(scope="session")
def sqlite_template(tmp_path_factory):
    path = tmp_path_factory.mktemp("template") / "store.db"
    open_store(str(path)).close()
    return path


@pytest.fixture(scope="session")
def postgres_template(postgres):
    url = postgres.new_database()
    open_store(url).close()
    return url


@pytest.fixture(scope="session")
def used_databases():
    """Those of finished tests. The next test drops them, when no process of their own test is left."""
    return []


def _new_sqlite(request, folder, migrated):
    if migrated:
        shutil.copy(request.getfixturevalue("sqlite_template"), folder / "store.db")
    return str(folder / "store.db")


def _new_db(request, folder, migrated=False):
    if request.param == "sqlite":
        return _new_sqlite(request, folder, migrated)
    postgres, used = request.getfixturevalue("postgres"), request.getfixturevalue("used_databases")
    while used:
        postgres.drop_database(used.pop())
    url = postgres.new_database(request.getfixturevalue("postgres_template") if migrated else "template1")
    request.addfinalizer(lambda: used.append(url))
    return url


@pytest.fixture(params=["sqlite", "postgres"])
def db(request, tmp_path):
    """A value for --db that names a new, empty database: once SQLite and once Postgres.

    `database` would migrate it before the test starts, so a test that has both gets a copy of a migrated one.
    """
    return _new_db(request, tmp_path, migrated="database" in request.fixturenames)


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def module_db(request, tmp_path_factory):
    """As `db`, for a store that the tests of a module share."""
    return _new_db(request, tmp_path_factory.mktemp("store"))


@pytest.fixture
def database(db):
    with closing(open_store(db)) as opened:
        yield opened


@pytest.fixture
def store(request, tmp_path):
    """A value for --db, where SQLite alone will do."""
    return _new_sqlite(request, tmp_path, migrated="sqlite_database" in request.fixturenames)


@pytest.fixture
def sqlite_database(store):
    with closing(open_store(store)) as opened:
        yield opened


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    plane = ControlPlane(tmp_path_factory.mktemp("control-plane"))
    yield plane
    plane.down()


@pytest.fixture
def start(tmp_path):
    """Start `podcourier ARGUMENTS` in the background. It ends with the test, and must show no traceback."""
    started = []

    def start_process(*arguments, inside=None, program=PODCOURIER, **settings):
        log_path = tmp_path / f"{arguments[0]}-{len(started)}.log"
        enter = inside.enter if inside else []  # A namespace.
        started.append(Process([*enter, *program, *arguments], log_path, **settings))
        return started[-1]

    yield start_process
    for process in started:
        process.kill()
        print(f"--- {process.log_path.name}\n{process.log[-4000:]}")
    assert not [process.log for process in started if "Traceback" in process.log]


@pytest.fixture(scope="session")
def public_pods():
    """The folder of other projects' pod samples, which is not part of this repository."""
    folder = os.environ.get("PODCOURIER_TEST_PODS")
    if not folder:
        pytest.skip("set PODCOURIER_TEST_PODS to a folder of sample pods with an EXPECTED.tsv")
    return Path(folder)


@pytest.fixture(scope="session")
def public_rows(public_pods):
    """What kubectl prints for each of those pods."""
    with (public_pods / "EXPECTED.tsv").open() as table:
        return list(csv.DictReader(table, delimiter="\t"))


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def namespace(tmp_path, cleanup):
    """A network with nothing but its own loopback."""
    setup = f"{find_program('ip')} link set lo up"
    return cleanup.enter_context(Namespace("--net", setup, tmp_path / "namespace.log"))


@pytest.fixture
def mounts(tmp_path, cleanup):
    return lambda setup: cleanup.enter_context(Namespace("--mount", setup, tmp_path / "mounts.log"))
