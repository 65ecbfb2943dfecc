"""The OpenAPI document is valid, names every route, and tells the truth about real answers."""

from contextlib import closing

import pytest
from jsonschema import Draft202012Validator
from openapi_spec_validator import OpenAPIV31SpecValidator

from podcourier.cloud.process.stats import Stats
from podcourier.cloud.store.database import open_store
from podcourier.cloud.web.api import api_routes
from podcourier.cloud.web.endpoints import ENDPOINTS
from tests.cloud.web.night import CRASH_LOOP, PAST_OUTAGE, SILENCED, play_night
from tests.support.samples.sites import FakeSite, assess
from tests.support.web import served

# For the endpoints that need a parameter, or whose answer has more with one.
QUERIES = {
    "fleet": ["", "group_by=region"],
    "incidents": ["state=all"],
    "incident": [f"id={each}" for each in (CRASH_LOOP, PAST_OUTAGE, SILENCED)],
    "node": ["node=shop-001", "node=shop-new", "node=bare"],
    "pod": ["node=shop-004&uid=uid-pos", "node=bare&uid=bare"],
    "workload": ["workload=pos"],
    "timeline": ["node=shop-001", "node=shop-004&uid=uid-pos"],
    "availability": ["since=1d", "since=1d&by=region"],
    "availability.csv": ["since=1d"],
}


@pytest.fixture(scope="module")
def client(module_db):
    with closing(open_store(module_db)) as database:
        play_night(database)
        bare = FakeSite(database, "bare")
        bare.report(
            {"UID": "bare", "Name": "bare", "Status": {"containerStatuses": [{}]}}, {"UID": "no name"}
        )
        assess(database)
    stats = Stats(problems={"feed": "down"}, certificates_until={"CA": 2e9})
    with served(module_db, stats=stats) as serving:
        yield serving


@pytest.fixture(scope="module")
def document(client):
    return client.api("openapi.json")


def closed(schema):
    """The document lets keys be added. Here a key that it does not name is a fault."""
    if isinstance(schema, list):
        return [closed(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    is_model = "properties" in schema and "additionalProperties" not in schema
    return {key: closed(each) for key, each in schema.items()} | (
        {"additionalProperties": False} if is_model else {}
    )


def faults(document, content, answer):
    schema = content["application/json"]["schema"] | {"components": closed(document["components"])}
    validator = Draft202012Validator(schema, format_checker=Draft202012Validator.FORMAT_CHECKER)
    return [f"{error.json_path}: {error.message}" for error in validator.iter_errors(answer)]


@pytest.mark.parametrize("module_db", ["sqlite"], indirect=True)
def test_the_document_is_valid_and_has_every_route(document):
    OpenAPIV31SpecValidator(document).validate()

    *routes, _for_all_other_paths = (route.path for route in api_routes(None, None, Stats()))
    assert sorted(document["paths"]) == sorted(routes)
    assert all(each["get"]["summary"] for each in document["paths"].values())
    parameters = {each["name"]: each for each in document["paths"]["/api/v1/node"]["get"]["parameters"]}
    assert parameters["node"]["required"]


@pytest.mark.parametrize("name", [*ENDPOINTS, "cloud"])
def test_real_answers_fit_their_schemas(client, document, name):
    content = document["paths"][f"/api/v1/{name}"]["get"]["responses"]["200"]["content"]
    for query in QUERIES.get(name, [""]):
        reply = client.get(f"/api/v1/{name}?{query}")

        assert (reply.status, [reply.headers.get_content_type()]) == (200, list(content)), reply.text
        if "application/json" in content:
            assert reply.json.get("items") != []
            assert faults(document, content, reply.json) == []


def test_a_failure_fits_its_schema(client, document):
    content = document["components"]["responses"]["400"]["content"]

    assert faults(document, content, client.get("/api/v1/nodes?limit=0").json) == []
    assert faults(document, content, {"error": "x", "more": 1})
