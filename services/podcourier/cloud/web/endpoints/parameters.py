"""The types of the API's parameters, and the sentences that refuse a bad one."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, ValidationInfo

from podcourier.cloud.queries.selection.selectors import pod_selector, site_selector
from podcourier.errors import UsageError
from podcourier.text.typed_times import parse_typed_time
from podcourier_schemas.kubernetes import Json

MAX_REPEATS = 200
_MAX_WORDS = 16


def _parsed_by(parse: Callable[[str], object]) -> AfterValidator:
    """The value stays text: `since=1h` must be the same key of the cache at each request."""

    def check(text: str, parameter: ValidationInfo) -> str:
        try:
            parse(text)
        except UsageError as error:
            raise UsageError(f"`{parameter.field_name}`: {error}") from None
        return text

    return AfterValidator(check)


def _few_words(searches: tuple[str, ...]) -> tuple[str, ...]:
    if len(" ".join(searches).split()) > _MAX_WORDS:
        raise UsageError(f"`q` takes up to {_MAX_WORDS} words. Leave some out.")
    return searches


Text = Annotated[str, Field(max_length=1024, pattern=r"^[^\x00]*$")]
Texts = Annotated[tuple[Text, ...], Field(description="Any of these.")]
Id = Annotated[int, Field(ge=0, le=2**53 - 1)]
Search = Annotated[
    tuple[Text, ...],
    AfterValidator(_few_words),
    Field(description="Words that must all be found, in any case."),
]
NodeSelector = Annotated[
    tuple[Annotated[Text, _parsed_by(site_selector)], ...],
    Field(description="Only sites with these labels, such as `region=north`. All must match."),
]
PodSelector = Annotated[
    tuple[Annotated[Text, _parsed_by(pod_selector)], ...],
    Field(description="Only pods with these labels, such as `app=pos`. All must match."),
]
Time = Annotated[Text, _parsed_by(lambda text: parse_typed_time(text, datetime.now(UTC)))]
Since = Annotated[
    tuple[Time, ...],
    Field(description="From this time on: `2026-03-01T14:30Z`, or how long ago, such as `90m`."),
]
Until = Annotated[tuple[Time, ...], Field(description="Before this time, which is written as `since` is.")]
Sort = Annotated[
    Literal["health", "name"],
    Field(description="`health` puts trouble first. With `name`, no change of state moves a row."),
]


def in_words(names: list[str], conjunction: str) -> str:
    *others, last = names
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def what_is_allowed(schema: Json) -> str:
    """The end of the sentence "It must be", from a parameter's JSON Schema."""
    schema = schema.get("anyOf", [schema])[0]
    schema = schema.get("items", schema)
    if "enum" in schema:
        return in_words(schema["enum"], "or")
    if {"minimum", "maximum"} <= schema.keys():
        kind = "whole number" if schema["type"] == "integer" else "number"
        return f"a {kind} from {schema['minimum']:,} to {schema['maximum']:,}"
    if schema["type"] == "boolean":
        return "true or false"
    return f"text of up to {schema['maxLength']:,} characters, and NUL is not allowed"
