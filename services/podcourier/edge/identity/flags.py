"""The flags that say which site this is, as they were given."""

from pathlib import Path
from typing import NamedTuple


class SiteFlags(NamedTuple):
    node: str | None
    state_dir: Path | None
    identity_dir: Path | None
    invitation: Path | None
