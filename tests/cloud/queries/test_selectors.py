import json
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import Text, literal, select

from podcourier.cloud.queries.selection.selectors import site_selector
from podcourier.cloud.store.database import open_store
from podcourier.errors import UsageError

SHOP = {"city": "Mo i Rana", "name": 'Smith, "Jones" (øst)', "tills": "12", "a.io/pilot": ""}
KEYS = st.sampled_from(["a", "a.io/b"])
VALUES = st.sampled_from(["", "7", "+07", "-3", "7\n", "7.0", "\u0667", "9" * 19, "null", "x", "X", '"\\%é'])


def quoted(value):
    return '"{}"'.format(value.replace("\\", "\\\\").replace('"', '\\"'))


TERMS = st.one_of(
    st.builds("{}{}".format, st.sampled_from(["", "!"]), KEYS),
    st.builds("{}{}{}".format, KEYS, st.sampled_from(["=", "!="]), VALUES.map(quoted)),
    st.builds("{}{}{}".format, KEYS, st.sampled_from("<>"), st.integers(-4, 8)),
    st.builds("{} {} ({},{})".format, KEYS, st.sampled_from(["in", "notin"]), *[VALUES.map(quoted)] * 2),
)


@pytest.fixture(scope="module")
def connection(module_db):
    with closing(open_store(module_db)) as database, database.reading() as reading:
        yield reading


@settings(max_examples=150)
@given(
    terms=st.lists(TERMS, max_size=2), sites=st.lists(st.dictionaries(KEYS, VALUES), min_size=6, max_size=6)
)
def test_sql_and_python_choose_the_same_sites(connection, terms, sites):
    selector = site_selector(",".join(terms))
    query = select(*(selector.condition(literal(json.dumps(site), Text)).label(None) for site in sites))
    assert list(map(bool, connection.execute(query).one())) == list(map(selector.matches, sites))


@pytest.mark.parametrize(
    ("text", "matches"),
    [
        (" city = Mo i Rana , tills>9", True),
        ("city in (Oslo, Mo i Rana),a.io/pilot=", True),
        (r'name="Smith, \"Jones\" (øst)"', True),
        ("region!=north,region notin (a),!region", True),
        ("city=mo i rana", False),
        ("city=Mo", False),
        ("city>0", False),
    ],
)
def test_a_value_is_any_text(text, matches):
    assert site_selector(text).matches(SHOP) is matches


@pytest.mark.parametrize(
    "text", ["a=b c=d", "a=b,", 'a="b', "a in b", "=b", "a>b", 'a="\0"', "a," * 201 + "a"]
)
def test_a_bad_selector_is_refused(text):
    with pytest.raises(UsageError, match="site selector"):
        site_selector(text)


@pytest.mark.parametrize(
    ("operator", "chosen"), [("in", [True, False, False]), ("notin", [False, True, True])]
)
def test_a_list_may_be_longer_than_an_old_sqlite_has_variables(connection, operator, chosen):
    selector = site_selector(f"a {operator} ({','.join(map(str, range(1200)))})")
    sites = ['{"a": "1199"}', '{"a": "x"}', "{}"]
    query = select(*(selector.condition(literal(site, Text)).label(None) for site in sites))
    assert list(map(bool, connection.execute(query).one())) == chosen
