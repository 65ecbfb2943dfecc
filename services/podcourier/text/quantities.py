"""Amounts as people type them: `90`, `1h30m` or `64MB`."""

import math
import re
from collections.abc import Mapping

SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_NUMBER = r"(?:[0-9]{1,15}(?:\.[0-9]+)?|\.[0-9]+)"


def parse_quantity(text: str, units: Mapping[str, float]) -> float:
    """A plain number, or a sum of terms with units. Invalid text gives NaN, which fails any check of bounds."""
    text = text.strip().lower()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    term = rf"({_NUMBER}) *({'|'.join(units)})(?![a-z]) *"
    if not re.fullmatch(f"(?:{term})+", text):
        return math.nan
    return sum(float(number) * units[unit] for number, unit in re.findall(term, text))
