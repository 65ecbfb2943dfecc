"""The OpenAPI document, made from the endpoints' models."""

import inspect
from collections.abc import Mapping

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from podcourier import __version__
from podcourier.cloud.web.endpoints.base import Parameters
from podcourier_schemas.kubernetes import Json

_JSON = "application/json"
_FAILURES = {
    "400": "A bad parameter.",
    "401": "The token is wrong, or was not sent.",
    "403": "The cloud has no token, and was not asked as localhost.",
    "404": "There is no such thing.",
    "503": "The store is unavailable, or too slow.",
}


class Failure(BaseModel):
    error: str


class _WithoutTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def _parameters(model: type[Parameters]) -> list[Json]:
    whole = model.model_json_schema(schema_generator=_WithoutTitles)
    listed = []
    for name, schema in whole["properties"].items():
        parameter = {"name": name, "in": "query", "required": name in whole.get("required", ())}
        if "description" in schema:
            parameter["description"] = schema.pop("description")
        # A query has no null: the parameter is left out instead.
        listed.append(parameter | {"schema": schema.get("anyOf", [schema])[0]})
    return listed


def _operation(name: str, summary: str | None, parameters: list[Json], content: Json) -> Json:
    failures = {status: {"$ref": f"#/components/responses/{status}"} for status in _FAILURES}
    responses = {"200": {"description": "The answer.", "content": content}, **failures}
    return {
        "get": {"operationId": name, "summary": summary, "parameters": parameters, "responses": responses}
    }


def openapi_document(endpoints: Mapping[str, type[Parameters]]) -> Json:
    answers: list[type[BaseModel]] = [Failure]
    answers += [each.answer for each in endpoints.values() if each.content_type == _JSON]
    references, schemas = models_json_schema(
        [(each, "serialization") for each in answers],
        ref_template="#/components/schemas/{model}",
        schema_generator=_WithoutTitles,
    )
    paths = {}
    for name, each in endpoints.items():
        schema = (
            references[each.answer, "serialization"] if each.content_type == _JSON else {"type": "string"}
        )
        content = {each.content_type: {"schema": schema}}
        paths[f"/api/v1/{name}"] = _operation(name, inspect.getdoc(each), _parameters(each), content)
    itself = {_JSON: {"schema": {"type": "object"}}}
    paths["/api/v1/openapi.json"] = _operation("openapi", "This document.", [], itself)
    failure = {_JSON: {"schema": references[Failure, "serialization"]}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "podcourier", "version": __version__},
        "servers": [{"url": "../.."}],  # From this document's address, so it holds behind a proxy's prefix.
        "security": [{"token": []}, {}],
        "paths": paths,
        "components": {
            "schemas": schemas["$defs"],
            "responses": {
                status: {"description": why, "content": failure} for status, why in _FAILURES.items()
            },
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }
