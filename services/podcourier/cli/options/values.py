"""The types of flags' values: paths, durations, sizes and addresses."""

import os
import re
from pathlib import Path
from typing import Any

import click

from podcourier.text.quantities import SECONDS, parse_quantity


class _ExpandedPath(click.Path):
    """Expands ~, which a shell does not do in an environment file or after --flag=."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(os.path.expanduser(value), param, ctx)


PATH = _ExpandedPath(path_type=Path, readable=False)


class _Quantity(click.ParamType[float]):
    """A plain number, or a sum of terms with units such as `1h30m`. `bounds` use the same syntax."""

    def __init__(self, name: str, units: dict[str, float], bounds: tuple[str, str], examples: str) -> None:
        self.name, self._units, self._bounds, self._examples = name, units, bounds, examples

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        least, most = self._bounds
        amount = parse_quantity(str(value), self._units)
        if not parse_quantity(least, self._units) <= amount <= parse_quantity(most, self._units):
            problem = f"{value!r} is not a {self.name} from {least} to {most}."
            self.fail(f"{problem} Write it like {self._examples}.", param, ctx)
        return amount


DURATION = _Quantity("duration", SECONDS, ("1ms", "36500d"), "500ms, 30s, 10m or 7d")
DURATION_OR_ZERO = _Quantity("duration", SECONDS, ("0s", "36500d"), "0, 30s or 10m")
PAUSE = _Quantity("duration", SECONDS, ("0s", "1h"), "0, 500ms or 5s")
SIZE = _Quantity(
    "size",
    {"b": 1}
    | {letter + end: 1024**power for power, letter in enumerate("kmg", 1) for end in ("", "b", "i", "ib")},
    ("1B", "1024GB"),
    "128KB or 64MB",
)


class _Address(click.ParamType[tuple[str, int]]):
    name = "host:port"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[str, int]:
        host, _, port = str(value).rpartition(":")
        if not re.fullmatch("[0-9]{1,5}", port) or int(port) > 65535 or "/" in host:
            self.fail(f"{value!r} is not an address. Write it like 127.0.0.1:8080.", param, ctx)
        return host.strip("[]") or "127.0.0.1", int(port)


ADDRESS = _Address()
