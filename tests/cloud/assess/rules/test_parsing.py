import json

import jsonschema
import pytest
import yaml

from podcourier.cloud.assess.rules import Rules, parse_rules
from podcourier.errors import UsageError
from tests.support.programs import ROOT

PLAIN = """
expect:
  - {workload: "no", nodes: "kind=shop", min: 2}
  - {workload: "1.10", nodes: "kind=shop", min: 2}
closed:
  - {time_zone: Europe/Oslo, days: [sat, sun], from: "22:00", to: "06:00"}
"""
UNQUOTED = """\
---
expect:
- &shop
  workload: no
  nodes: kind = shop
  min: "2"
- <<: *shop
  workload: 1.10
ignore:
closed:
- time_zone: Europe/Oslo
  days: [Sunday, Sat]
  from: 22:00
  to: 6:00
---
"""
LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))
MISSHAPEN = [
    ("expects:\n  - {workload: a}", 1, "Did you mean expect?"),
    ("expect: []\nnotify:\n  - {kinds: [cloud]}", 3, "needs one of `url` and `url_file`"),
    ("notify:\n  - {url: 'http://a', url_file: a}", 2, "and not both"),
    (
        "notify:\n  - url: http://a\n    kinds: [offline]",
        3,
        "cannot be 'offline'. Give a list of kinds, from [cloud,",
    ),
    ("notify:\n  - url: http://a\n    kinds: []", 3, "`kinds` is empty"),
    ("notify:\n  - url: http://a\n    secret_file:", 3, "`secret_file` is empty"),
    ("notify:\n  - url: http://a\n    secretfile: a", 3, "Did you mean secret_file?"),
    ("expect:\n  - workload: a\n    node: kind=shop", 3, "Did you mean nodes?"),
    ("ignore:\n  - {workload: a, min: 1}", 2, "no key 'min' here, only nodes, workload, namespace"),
    ("expect:\n  - {workload: a, nodes: kind=shop,region=north}", 2, "text with a comma in quotes"),
    ("expect:\n  workload: a", 1, "Give a list of rules"),
    ("expect:\n  - {workload: a}\n  - till", 3, "cannot be 'till'"),
    ("expect:\n  - workload: a\n    nodes:", 3, "`nodes` is empty"),
    ("expect:\n  - workload: a\n    nodes: {kind: shop}", 3, "a selector of sites' labels"),
    ("expect:\n  - {workload: shop/till}", 2, "with no /"),
    ("expect:\n  - {workload: a, min: 0}", 2, "a whole number from 1"),
    ("expect:\n  - {workload: a, min: yes}", 2, "a whole number from 1"),
    ("closed:\n  - days:\n    - mon\n    - mon-fri", 4, "cannot be 'mon-fri'"),
    ("closed:\n  - {days: []}", 2, "`days` is empty"),
    ("closed:\n  - {from: 1320}", 2, '"00:00" to "23:59"'),
    ("closed:\n  - {to: '24:01'}", 2, '"00:00" to "24:00"'),
    ("\n- workload: a", 2, "must start with `expect:`"),
]
WRONG = [
    ("expect: []\nignore: []\nexpect: []", 3, "'expect' is given twice"),
    ("closed:\n  - days: [sun]\n    time_zone: europe/oslo", 3, "Did you mean Europe/Oslo?"),
    ("closed:\n  - time_zone: Europe", 2, "no time zone 'Europe'"),
    ("ignore:\n  - workload: a\n    nodes: a=b=c", 3, "Cannot read the site selector"),
    ("ignore:\n  - workload: a\n    nodes: !pilot", 3, "starts with ! in quotes"),
    ("ignore:\n  - workload: *-debug", 2, "in quotes"),
    ("ignore:\n\t- workload: a", 2, "Indent with spaces"),
    ("ignore:\n  - {workload: a\n\n", 2, "close each bracket"),
    ("ignore:\n  - workload: {{ name }}", 2, "template"),
    ("ignore: []\n\0\0", 2, "plain text"),
    ("ignore: []\n---\nexpect: []", 3, "second document"),
    ("ignore:\n  - <<: a", 2, "alias of a rule"),
    ("ignore: &loop [*loop]", 1, "nested too deeply"),
    ("ignore: " + "[" * 50, 1, "nested too deeply"),
]


def test_unquoted_times_and_names_and_aliases_mean_what_they_look_like():
    assert parse_rules(UNQUOTED) == parse_rules(PLAIN)
    assert parse_rules(UNQUOTED).at_site({"kind": "shop"}).expected("default", "no") == 2


@pytest.mark.parametrize("text", ["", "# Nothing yet.\n", "---\n", "{}", "expect:\nclosed: []"])
def test_every_key_is_optional(text):
    assert parse_rules(text) == Rules()


@pytest.mark.parametrize(("text", "line", "words"), MISSHAPEN + WRONG, ids=lambda value: str(value)[:30])
def test_a_bad_file_is_refused_with_its_line_and_the_cure(text, line, words):
    with pytest.raises(UsageError, match=f"^rules.yaml, line {line}: ") as refusal:
        parse_rules(text, "rules.yaml")
    assert words in str(refusal.value)


def test_aliases_that_multiply_are_refused():
    with pytest.raises(UsageError, match="aliases expand"):
        parse_rules(LAUGHS)


def test_the_json_schema_judges_shapes_as_the_cloud_does():
    schema = jsonschema.Draft202012Validator(json.loads((ROOT / "schemas/rules.schema.json").read_text()))
    assert schema.is_valid(yaml.safe_load(PLAIN))
    assert [text for text, *_ in MISSHAPEN if schema.is_valid(yaml.safe_load(text))] == []
