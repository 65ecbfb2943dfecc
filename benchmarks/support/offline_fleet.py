"""A store of offline sites on which a cloud can go on. Fifty sites go through a real cloud, and SQL copies them."""

from contextlib import closing
from typing import Any

from sqlalchemy import func, select

from benchmarks.support import pods
from benchmarks.support.big_store import copy_sites
from benchmarks.support.environment import Environment, is_judged, scalar
from benchmarks.support.fleet import SimulatedFleet, connect_fleet, rounds
from benchmarks.support.sample_sites import NODES
from podcourier.cloud.store.database import Database
from podcourier.cloud.store.schema.assessor_tables import assessed_nodes
from podcourier.cloud.store.schema.tables import history_rows
from podcourier_schemas.kubernetes import Json


def site_names(copies: int) -> list[str]:
    return [*NODES, *(f"{node}-{copy}" for copy in range(1, copies + 1) for node in NODES)]


def site_record(site: str, index: int, version: int) -> Json:
    original = "-".join(site.split("-")[:2])
    record, suffix = pods.record(original, index, version), site.removeprefix(original)
    return record | {key: record[key] + suffix for key in ("UID", "Name")}


def take_offline(fleet: SimulatedFleet, db: str) -> None:
    fleet.disconnect_all()
    fleet.idle_until(lambda: not scalar(db, "SELECT count(*) FROM assessed_nodes WHERE behind OR NOT stale"))


def fill(env: Environment, db: str, copies: int, pods_each: int, *flags: Any) -> None:
    with (
        env.broker() as broker,
        env.cloud(broker, db, "--no-feed", *flags) as cloud,
        connect_fleet(broker.url, NODES) as fleet,
    ):
        fleet.deliver(rounds(NODES, pods_each, range(1)))
        fleet.idle_until(lambda: is_judged(db))
        take_offline(fleet, db)
        cloud.stop()
    copy_sites(db, copies)
    last_row = select(func.max(history_rows.c.id)).where(history_rows.c.node == assessed_nodes.c.node)
    with closing(Database(db)) as database, database.writing(patient=True) as connection:
        connection.execute(assessed_nodes.update().values(history_id=last_row.scalar_subquery()))
