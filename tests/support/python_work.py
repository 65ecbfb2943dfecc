"""Counts the Python that some work runs. Unlike its time, the count is the same on every run."""

import itertools
import sys


def lines_run(work, *packages):
    """The calls, lines and returns in these packages, on this thread."""
    events = itertools.count()

    def trace(frame, *_):
        if frame.f_globals.get("__name__", "").startswith(packages):
            next(events)
            return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(before)
    return next(events)
