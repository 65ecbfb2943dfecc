"""Repeated parameters, and bad ones."""

import re
from urllib.parse import urlencode

import pytest

from podcourier.cloud.web.endpoints import ENDPOINTS
from podcourier.errors import UsageError
from tests.cloud.web.shops import NEW_POS, OLD_POS

ODD_VALUES = ["", "a=(", "-1", "9" * 30, "\0", "x" * 5000, "0001-01-01", "9999-12-31T23:59:59Z"]
NEEDED = {"node": "shop-001", "uid": "uid-pos", "workload": "pos", "id": "1", "since": "1d"}


@pytest.mark.parametrize(
    ("endpoint", "parameters", "total"),
    [
        ("nodes", {"health": ["offline", "overdue"]}, 3),
        ("nodes", {"node": ["shop-001", "shop-002"], "limit": [5, 5]}, 2),
        ("nodes", {"q": ["shop", "01"]}, 4),
        ("pods", {"node": ["shop-002", "shop-003"], "workload": ["db", "pos"]}, 4),
        ("pods", {"namespace": ["none", "shop"]}, 35),
        ("pods", {"uid": ["uid-db", "uid-pos"]}, 24),
        ("pods", {"image": [OLD_POS, f"docker.io/{NEW_POS}"]}, 12),
        ("pods", {"show": ["stale", "not-ready"]}, 14),
        ("pods", {"selector": ["app in (db,pos)", "", "app!=db"]}, 12),
        ("workloads", {"workload": ["db", "pos"]}, 2),
        ("node_workloads", {"health": ["down", "unknown"], "workload": "pos"}, 5),
        ("workload_history", {"node": ["shop-010", "shop-011"], "health": ["up", "done"]}, 6),
        ("history", {"node": ["shop-010", "shop-011"]}, 6),
        ("history", {"uid": ["uid-db", "none"], "node": ["shop-010", "shop-011"]}, 2),
        ("history", {"workload": "pos", "since": ["1d", "5h"], "until": ["now", "2h"]}, 3),
    ],
)
def test_a_parameter_given_twice_means_both(shops, endpoint, parameters, total):
    assert shops.api(endpoint, **parameters)["total"] == total


@pytest.mark.parametrize("module_db", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    ("path", "sentence"),
    [
        ("nodes?health=", "`health` cannot be ''. It must be conflict, offline, .* stale or backlog."),
        ("nodes?health=offline&health=ill", "`health` cannot be 'ill'. It must be conflict, .*"),
        ("history?node=a&outage=x", "`outage` cannot be 'x'. It must be a whole number from 0 to .*"),
        ("history?outage=1", "`outage` needs the `node` .*"),
        ("history?since=soon", "`since`: 'soon' is not a time. Write how long ago, .*"),
        ("pods?limit=501", "`limit` cannot be '501'. It must be a whole number from 1 to 500."),
        ("pods?limit=1&limit=2", "`limit` takes one value here, and was given 2. Give it once."),
        ("node?node=a&node=b", "`node` takes one value here, .*"),
        ("pods?after=WzFd&offset=1", "`offset`, `after` and `before` each say .*"),
        ("pods?after=WzFd", "That cursor is not from this list. .*"),
        ("history?before=Wy0xXQ", "That cursor is not from this list. .*"),
        ("incidents?muted=maybe", "`muted` cannot be 'maybe'. It must be true or false."),
        ("fleet?node_selector=a%3Db,", "`node_selector`: Cannot read the site selector .*"),
        ("labels?x=1", "There is no parameter 'x'. This endpoint takes node_selector."),
        (f"pods?q={'a+' * 17}", "`q` takes up to 16 words. .*"),
    ],
)
def test_a_bad_parameter_gets_a_plain_sentence(shops, path, sentence):
    reply = shops.get(f"/api/v1/{path}")

    assert reply.status == 400
    assert re.fullmatch(sentence, reply.json["error"])


@pytest.mark.parametrize("name", ENDPOINTS)
def test_an_odd_value_of_any_parameter_is_answered_or_plainly_refused(shops, name):
    fields = ENDPOINTS[name].model_fields
    needed = {each: NEEDED[each] for each in fields if fields[each].is_required()}
    for parameter in fields:
        accepted = []
        for value in ODD_VALUES:
            try:
                ENDPOINTS[name].of((needed | {parameter: value}).items())
                accepted.append(value)
            except UsageError as error:
                assert re.match(f"`{parameter}`(:| cannot be) ", str(error)) and "should" not in str(error)
        for value in {*accepted[:1], *accepted[-2:]} if parameter in ("since", "until") else accepted[:1]:
            query = urlencode(needed | {parameter: value})
            assert shops.get(f"/api/v1/{name}?{query}").status in (200, 400, 404), query


@pytest.mark.parametrize("path", ["incident?id=", "history?node=shop-001&outage="])
def test_the_largest_id_is_not_found(shops, path):
    assert shops.get(f"/api/v1/{path}{2**53 - 1}").status == 404


def test_an_unknown_endpoint_is_told_which_there_are(shops):
    reply = shops.get("/api/v1/sites")

    assert reply.status == 404 and "nodes, node" in reply.json["error"]
