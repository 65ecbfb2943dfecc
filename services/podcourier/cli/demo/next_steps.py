"""The commands that the demo offers after its first round."""

import os
import shlex
import shutil
import sys
from collections.abc import Iterator

from podcourier.cli.demo.system import DemoSystem

# Keep each within 80 columns, and the final screen within 24 lines.
_QUERIES = {
    "What is wrong, and since when?": "get incidents",
    "Why did the till crash?": "logs till --node {node}",
    "How well has each region worked?": "availability --since 1h --by region",
}


def _commands(store: str, node: str) -> Iterator[str]:
    """They work even if podcourier is not on PATH, as under `make demo`."""
    program, folder = "podcourier", os.path.dirname(sys.executable)
    script, on_path = shutil.which(program, path=folder), shutil.which(program)
    if not script and not on_path:
        program = shlex.join([sys.executable, "-m", program])
    elif script and not (on_path and os.path.samefile(on_path, script)):
        yield f'export PATH={shlex.quote(folder)}:"$PATH"'
    yield f"export PODCOURIER_DB={shlex.quote(store)}"
    for question, query in _QUERIES.items():
        yield f"# {question}"
        yield f"{program} {query.format(node=node)}"


def next_steps(system: DemoSystem, crashed_at: str, stay: bool) -> str:
    if stay:
        opening = "Try next, in another terminal or after Ctrl-C:"
        ending = f"Follow the next rounds at {system.dashboard_url}/ until Ctrl-C stops it all.\n"
    else:
        opening = "Try next:"
        ending = "The demo stops here, so its rows will read stale. With --stay it goes round."
    commands = (f"  {command}" for command in _commands(str(system.database), crashed_at))
    return "\n".join([opening, *commands, "", ending])
