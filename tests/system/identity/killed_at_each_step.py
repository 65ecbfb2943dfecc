"""Runs podcourier again and again, until a run is not killed. Prints the files before which the others were.

A run is killed just before it renames a file into an identity folder, once for each file.
Each is a fork, which spares it the imports.
"""

import os
import signal
import sys
from functools import partial
from pathlib import Path

import podcourier.cli.edge
import podcourier.edge.agent  # noqa: F401
from podcourier.cli.main import main


def kill_at_a_new_step(passed, pipe, event, arguments):
    if event == "os.rename":
        target = Path(arguments[1])
        if target.parent.name == "identity" and target.name not in passed:
            os.write(pipe, target.name.encode())
            os.kill(os.getpid(), signal.SIGKILL)


def run():
    passed, (reading, writing) = [], os.pipe()
    while child := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if code != -signal.SIGKILL:
            print(*passed)
            sys.exit(code)
        passed.append(os.read(reading, 255).decode())
    sys.addaudithook(partial(kill_at_a_new_step, passed, writing))
    main()


if __name__ == "__main__":
    run()
