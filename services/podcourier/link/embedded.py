"""An in-process MQTT broker, for running on one machine. Fleets use a standalone one, such as Mosquitto."""

import asyncio
import os
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any

from podcourier.errors import PodcourierError

HOST = "127.0.0.1"
_SHUTDOWN_S = 3


class _Subscriptions(dict[str, Any]):
    """amqtt awaits while it loops over this table for a new client, and never serves that client if it changes."""

    def __iter__(self) -> Iterator[str]:
        return iter(list(self.keys()))


async def _serve(port: int, started: Future[None], stop: threading.Event) -> None:
    from amqtt.broker import Broker

    # amqtt reports every dropped client to the loop's exception handler, which would log a traceback.
    asyncio.get_running_loop().set_exception_handler(lambda *_: None)
    try:
        broker = Broker(
            {
                "listeners": {"default": {"type": "tcp", "bind": f"{HOST}:{port}"}},
                "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
            }
        )
        broker._subscriptions = _Subscriptions()
        await broker.start()
    except Exception as error:  # noqa: BLE001 - raised again on the thread that waits for the start.
        errno = getattr(error.__cause__, "errno", None)  # amqtt wraps the error of a failed bind.
        reason = os.strerror(errno) if errno else error
        cure = f"If a broker runs there, use it with --broker mqtt://{HOST}:{port}; else free the port."
        message = f"Cannot start the embedded broker on {HOST}:{port}: {reason}. {cure}"
        started.set_exception(PodcourierError(message))
        return
    started.set_result(None)
    await asyncio.to_thread(stop.wait)
    with suppress(TimeoutError):
        await asyncio.wait_for(broker.shutdown(), _SHUTDOWN_S)


@contextmanager
def embedded_broker(port: int) -> Iterator[None]:
    started: Future[None] = Future()
    stop = threading.Event()
    thread = threading.Thread(
        target=lambda: asyncio.run(_serve(port, started, stop)), name="broker", daemon=True
    )
    thread.start()
    try:
        started.result()
        yield
    finally:
        stop.set()
        thread.join(_SHUTDOWN_S + 1)
