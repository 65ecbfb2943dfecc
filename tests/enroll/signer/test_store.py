"""What the signer reads from the store, and writes to it."""

import json
import threading
from contextlib import closing, contextmanager
from datetime import UTC, datetime

from podcourier.cloud.labels.edits import MAX_LABELS
from podcourier.cloud.labels.writing import label_sites
from podcourier.cloud.store.database import open_store
from podcourier.cloud.store.schema.tables import node_rows, site_label_rows
from podcourier.enroll.fleet import revoke
from podcourier.enroll.signer.store_sync import StoreSync
from tests.enroll.signer.boxes import Box, Direct, invite, ledger_of
from tests.support.programs import wait_until

LABELS = {"kind": "shop", "region": "north"}


@contextmanager
def signer_with(fleet, db):
    with StoreSync(db, threading.Event()) as store:
        yield Direct(fleet, store)


def settle(signer):
    def is_written():
        signer.signer.step(datetime.now(UTC))
        return all(key.join.in_store for key in ledger_of(signer.fleet).unrevoked_keys())

    wait_until(is_written)


def labels_in(database):
    with database.reading() as connection:
        return {node: json.loads(labels) for node, labels in connection.execute(site_label_rows.select())}


def test_labels_wait_for_a_store_and_overwrite_nothing(fleet, signer, database, db, caplog):
    invitation, full = invite(fleet, LABELS), {f"key-{number}": "" for number in range(MAX_LABELS - 1)}
    for name in ("plain", "moved", "full", "gone"):
        signer.join(Box(name), invitation)
    revoke(fleet.out, "gone", datetime.now(UTC))
    label_sites(database, {"moved": {"region": "south"}, "full": full})
    Direct(fleet)
    assert "The labels of 3 joined sites wait" in caplog.text

    with signer_with(fleet, db) as with_store:
        settle(with_store)
    moved = {"kind": "shop", "region": "south"}
    assert labels_in(database) == {"plain": LABELS, "moved": moved, "full": full | {"kind": "shop"}}

    label_sites(database, {"plain": {"region": None}})
    with signer_with(fleet, db) as with_store:
        with_store.join(Box("later"), invitation)
        settle(with_store)
    assert (labels_in(database)["plain"], labels_in(database)["later"]) == ({"kind": "shop"}, LABELS)


def test_a_box_joins_with_no_store_and_gets_its_labels_once_the_cloud_has_made_one(fleet, tmp_path, caplog):
    path = tmp_path / "store.db"
    with signer_with(fleet, str(path)) as signer:
        assert signer.join(Box("till"), invite(fleet, LABELS)) == "granted"
        wait_until(lambda: f"There is no store at {path}" in caplog.text)
        assert "till joined while the store did not answer" in caplog.text
        assert "labels wait" in caplog.text and not path.exists()

        with closing(open_store(str(path))) as database:
            signer.join(Box("kiosk"), invite(fleet))
            settle(signer)
            assert labels_in(database) == {"till": LABELS}


def test_a_name_that_reports_is_taken_and_one_that_is_only_labelled_is_free(fleet, sqlite_database, store):
    label_sites(sqlite_database, {"by-password": LABELS, "expected": LABELS})
    with sqlite_database.writing() as connection:
        connection.execute(
            node_rows.update().where(node_rows.c.node == "by-password").values(state="offline")
        )
    with signer_with(fleet, store) as signer:
        wait_until(lambda: signer.store.reporting().names)
        invitation = invite(fleet)
        assert signer.join(Box("by-password"), invitation) == "name-taken"
        assert signer.join(Box("expected"), invitation) == "granted"
        assert signer.join(Box("by-password"), invite(fleet, site="by-password")) == "granted"
