"""Postgres compresses each row of history, and keeps it in its page."""

import secrets
from contextlib import closing

import orjson
import pytest

from podcourier.cloud.store.database import open_store
from tests.support.programs import ROOT
from tests.support.samples.sites import FakeSite, record, removal, rows

_OUT_OF_PAGE = "SELECT pg_relation_size(reltoastrelid) FROM pg_class WHERE relname = 'history_rows'"


@pytest.fixture
def database(postgres, postgres_template):
    with closing(open_store(postgres.new_database(postgres_template))) as opened:
        yield opened


@pytest.mark.parametrize("scenario", ["running", "crash-loop"])
def test_a_row_is_compressed_whatever_its_size(database, scenario):
    status = orjson.loads((ROOT / f"tests/recordings/cri/{scenario}.json").read_bytes())["kubelet"]["status"]
    labels = {"app": secrets.token_hex(30)}
    FakeSite(database, "shop").report(record("till", labels=labels) | {"Status": status}, removal("till"))
    sizes = "SELECT pg_column_size(status_json), pg_column_size(padding) FROM history_rows ORDER BY id"
    (stored, padding), (_, padding_of_removal) = rows(database, sizes)
    assert stored < 0.7 * len(orjson.dumps(status))
    assert padding == padding_of_removal < 40
    assert rows(database, _OUT_OF_PAGE) == [(0,)]
    assert rows(database, "SELECT status_json FROM history WHERE NOT removed") == [(status,)]


def test_no_text_column_is_moved_out_of_its_page(database):
    texts = "FROM pg_attribute WHERE attrelid = 'history_rows'::regclass AND atttypid = 'text'::regtype"
    assert rows(database, f"SELECT DISTINCT attstorage::text {texts}") == [("m",)]


def test_a_status_that_exceeds_a_page_is_stored_whole(database):
    status = {"phase": "Failed", "message": secrets.token_hex(20_000)}
    FakeSite(database, "shop").report(record("till") | {"Status": status})
    assert rows(database, "SELECT status_json FROM history") == [(status,)]
