"""With this folder on PYTHONPATH, a process is killed just before its Nth rename in an identity folder."""

import os
import signal
import sys

_left = int(os.environ["KILL_AT_RENAME"])


def _count(event, arguments):
    global _left
    if event == "os.rename" and os.path.basename(os.path.dirname(arguments[1])) == "identity":
        _left -= 1
        if not _left:
            print(f"killed before {os.path.basename(arguments[1])}", file=sys.stderr, flush=True)
            os.kill(os.getpid(), signal.SIGKILL)


sys.addaudithook(_count)
