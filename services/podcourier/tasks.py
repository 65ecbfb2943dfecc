"""Running things side by side so that none outlives the others, and no failure goes unseen."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, ParamSpec, TypeVar

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_WIND_DOWN_S = 5


async def first_to_finish(*work: Coroutine[Any, Any, Any]) -> None:
    """When one ends, cancel the others, and raise what it raised."""
    tasks = [asyncio.create_task(coroutine) for coroutine in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        pending = set(tasks)
        while pending:  # asyncio.wait_for can swallow a cancellation, so it is repeated.
            for task in pending:
                task.cancel()
            _, pending = await asyncio.wait(pending, timeout=_WIND_DOWN_S)
        for task in tasks:
            if not task.cancelled():
                task.exception()  # Seen, so that asyncio does not log it.
    for task in done:
        task.result()


class DaemonThreads(ThreadPoolExecutor):
    """A thread for each call. One stuck in a name lookup or a handshake does not hold up the exit."""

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
    """Raise what `call` raises. If `stop` is set first, leave it behind and return False."""
    future = DaemonThreads().submit(call)
    while not wait([future], timeout=0.1).done:
        if stop.is_set():
            return False
    future.result()
    return True
