"""Helpers for asyncio tasks and threads that propagate every failure and never block shutdown."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, ParamSpec, TypeVar

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_RECANCEL_AFTER_S = 5


async def first_to_finish(*work: Coroutine[Any, Any, Any]) -> None:
    """Run the coroutines until one ends, then cancel the others. Its exception, if any, is raised."""
    tasks = [asyncio.create_task(coroutine) for coroutine in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        pending = set(tasks)
        while pending:  # asyncio.wait_for can swallow a cancellation, so it is repeated.
            for task in pending:
                task.cancel()
            _, pending = await asyncio.wait(pending, timeout=_RECANCEL_AFTER_S)
        for task in tasks:
            if not task.cancelled():
                task.exception()  # Retrieve it, or asyncio logs "exception was never retrieved".
    for task in done:
        task.result()


class DaemonThreads(ThreadPoolExecutor):
    """Runs each call in a new daemon thread, so that a stuck DNS lookup or handshake cannot block the exit."""

    def submit(
        self, call: Callable[_Arguments, _Result], /, *args: _Arguments.args, **kwargs: _Arguments.kwargs
    ) -> Future[_Result]:
        future: Future[_Result] = Future()

        def run() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(call(*args, **kwargs))
                except BaseException as error:  # noqa: BLE001 - whoever awaits the future gets it.
                    future.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        return future


def run_unless_stopped(stop: threading.Event, call: Callable[[], object]) -> bool:
    """Run `call` in a thread, raising what it raises. If `stop` is set first, abandon it and return False."""
    future = DaemonThreads().submit(call)
    while not wait([future], timeout=0.1).done:
        if stop.is_set():
            return False
    future.result()
    return True
