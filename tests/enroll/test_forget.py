import shutil
import signal
from pathlib import Path

from tests.support.programs import podcourier, wait_for_value, wait_until
from tests.support.samples.files import save
from tests.support.samples.sites import FakeSite, pod, record, rows

STATES = "SELECT node, state FROM nodes ORDER BY node"


def test_a_site_that_is_still_connected_goes_and_stays_out(fleet, tmp_path, start, db, database):
    start("cloud", "--db", db, **fleet.start().run_settings("cloud"))
    shutil.copytree(fleet.folder("shop-1"), fleet.folder("at-the-site"))
    flags = ["--state-dir", tmp_path / "state", "--heartbeat", "1s"]
    source = save(tmp_path / "pods.json", [pod("web")])
    edge = start("edge", "--source", source, *flags, **fleet.run_settings("at-the-site"))
    wait_for_value(lambda: rows(database, "SELECT name FROM pods"), [("web",)])

    output = podcourier("forget", "shop-1", "--out", fleet.out, "--db", db).stdout
    assert "revoked 1" in output and "Still to do" in output and "removed shop-1" in output
    assert not {"site.key", "k3s.yaml"} & {path.name for path in fleet.folder("shop-1").iterdir()}
    wait_until(
        lambda: rows(database, "SELECT 1 FROM pods"), what="its return, as the broker knows nothing yet"
    )

    fleet.process.send_signal(signal.SIGHUP)
    edge.wait_for_log("No answer from the cloud")
    assert "already revoked" in podcourier("forget", "shop-1", "--out", fleet.out, "--db", db).stdout
    fleet.stop()
    fleet.start()
    edge.wait_for_log("site.crt is revoked")
    assert rows(database, STATES) == [] and rows(database, "SELECT 1 FROM pods") == []
    assert rows(database, "SELECT status FROM history ORDER BY id")[:2] == [("Running",), ("Removed",)]


def test_with_only_a_store_it_says_that_the_site_can_come_back(db, database):
    for node in ("shop-1", "shop-2"):
        FakeSite(database, node).report(record("web"))
    assert "it comes back" in podcourier("forget", "Shop-1", "--db", db).stdout
    assert rows(database, STATES) == [("shop-2", "online")]


def test_a_name_that_nothing_knows_fails(fleet, tmp_path):
    done = podcourier("forget", "shop-9", "--out", fleet.out, check=False, env={"XDG_DATA_HOME": tmp_path})
    assert done.returncode == 1 and "No site is named shop-9" in done.stderr
    assert "Store: not touched" in done.stdout


def test_a_store_that_is_not_there_is_not_made_and_does_not_stop_the_revocation(fleet, db):
    done = podcourier("forget", "shop-1", "--out", fleet.out, "--db", db, check=False)
    assert done.returncode == 1 and "There is no store" in done.stderr and not Path(db).exists()
    assert "user shop-1\ntopic deny #" in (fleet.folder("broker") / "acl").read_text()


def test_a_folder_with_no_ca_gets_none(tmp_path):
    done = podcourier("forget", "shop-1", "--out", tmp_path, check=False)
    assert done.returncode == 1 and "There is no CA" in done.stderr and not list(tmp_path.iterdir())
