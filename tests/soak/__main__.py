"""python -m tests.soak: many changes through real processes that keep being killed. See run.py."""

import argparse
import sys
import tempfile
from pathlib import Path

from tests.soak.run import Plan, soak

parser = argparse.ArgumentParser(
    prog="python -m tests.soak", formatter_class=argparse.ArgumentDefaultsHelpFormatter
)
parser.add_argument("--db", choices=["sqlite", "postgres"], default=Plan.db, help="the store")
parser.add_argument("--changes", type=int, default=Plan.changes, help="how many to make, at least")
parser.add_argument("--kills", type=int, default=Plan.kills, help="how many times to kill -9")
parser.add_argument("--edges", type=int, default=Plan.edges, help="how many sites")
parser.add_argument("--seed", type=int, default=Plan.seed, help="picks changes and faults, not their timing")
parser.add_argument("--keep", type=Path, help="a new folder in which to leave the logs and the edges' state")
flags = vars(parser.parse_args())
keep = flags.pop("keep")
if min(flags["changes"], flags["kills"], flags["edges"]) < 1:
    parser.error("--changes, --kills and --edges must be at least 1")

with tempfile.TemporaryDirectory(prefix="podcourier-soak-") as scratch:
    if keep:
        keep.mkdir(parents=True)
    result = soak(Plan(**flags), keep or Path(scratch), lambda line: print(line, file=sys.stderr))
print(result)
sys.exit(0 if result.passed else 1)
