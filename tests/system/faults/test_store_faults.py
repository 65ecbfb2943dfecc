"""The store fails without closing a connection. The cloud says so for as long as it lasts, and loses nothing."""

import psycopg
import pytest

from tests.support.network.relay import Relay
from tests.support.programs import wait_until
from tests.support.web import Client


def _is_never_ready_while_the_site_retries(web, site):
    def has_gone_unanswered():
        assert web.get("/readyz").status == 503
        return site.status()["link"] in ("unanswered", "stuck")

    wait_until(has_gone_unanswered)


@pytest.mark.parametrize(
    ("fault", "logged"),
    [("mute", "does not answer"), ("locked", "lock timeout"), ("read-only", "read-only transaction")],
)
def test_a_store_that_cannot_be_written_is_logged_and_not_ready(
    fault, logged, postgres, site, start_edge, start_cloud, cleanup
):
    db, web = postgres.new_database(), Client()
    name, proxy = db.rpartition("/")[2], cleanup.enter_context(Relay(postgres.port))
    start_edge(site)
    cloud = start_cloud(db.replace(f":{postgres.port}/", f":{proxy.port}/"), "--http", web.address)
    site.play("till")
    site.converges(db)

    with psycopg.connect(db) as admin:
        if fault == "mute":
            proxy.stall()
        elif fault == "locked":
            admin.execute("CREATE INDEX theirs ON history_rows (phase)")
        else:
            postgres.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
            proxy.cut()
            proxy.restore()
        site.play("till")
        cloud.wait_for_log(logged, timeout=30)
        wait_until(lambda: "store" in web.api("cloud")["problems"])
        _is_never_ready_while_the_site_retries(web, site)
        assert "the database is back" not in cloud.log
        proxy.restore()
        postgres.execute(f"ALTER DATABASE {name} RESET default_transaction_read_only")
    site.arrives_whole(db)
    wait_until(lambda: web.get("/readyz").status == 200 and not web.api("cloud")["problems"])


def test_a_full_disk_shows_until_it_has_room_though_no_site_reports_by_then(
    tmp_path, site, mounts, start_edge, start_cloud
):
    folder, web = tmp_path / "disk", Client()
    folder.mkdir()
    disk = mounts(f"mount -t tmpfs -o size=4m tmpfs {folder}")
    cloud = start_cloud(folder / "store.db", "--http", web.address, inside=disk)
    disk.run("cp", "/dev/zero", folder / "ballast")
    site.change(*(f"pod-{index}" for index in range(200)), message="x" * 4000)  # More than SQLite can free.
    edge = start_edge(site)
    wait_until(lambda: web.metrics()["part_up store"] == 0)
    cloud.wait_for_log("disk is full")
    _is_never_ready_while_the_site_retries(web, site)
    edge.kill()
    disk.run("rm", folder / "ballast")
    wait_until(lambda: web.get("/readyz").status == 200)
