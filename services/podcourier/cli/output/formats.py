"""Rows as JSON, YAML or CSV, written as a stream."""

import sys
from collections.abc import Iterable, Mapping, Sequence

import orjson

from podcourier.text.row_text import json_text, write_csv


def print_json(rows: Iterable[Mapping[str, object]]) -> None:
    """Print one list, with one row on each line."""
    opening = "["
    for row in rows:
        sys.stdout.write(f"{opening}\n  {json_text(row)}")
        opening = ","
    sys.stdout.write("[]\n" if opening == "[" else "\n]\n")


def print_yaml(rows: Iterable[Mapping[str, object]]) -> None:
    import yaml

    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    row = None
    for row in rows:
        sys.stdout.write(yaml.dump([orjson.loads(json_text(row))], Dumper=dumper, sort_keys=False))
    if row is None:
        print("[]")


def print_csv(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    write_csv(sys.stdout, headers, rows)
