"""An in-process MQTT broker, for running on one machine. Fleets use a standalone one, such as Mosquitto."""

import asyncio
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress

from podcourier.errors import PodcourierError

HOST = "127.0.0.1"
_SHUTDOWN_S = 3


def _require_free_port(port: int) -> None:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError as error:
            raise PodcourierError(
                f"Cannot start the embedded broker on {HOST}:{port}: {error.strerror}. "
                f"If a broker runs there, use it with --broker mqtt://{HOST}:{port}; else free the port."
            ) from error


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
        await broker.start()
    except Exception as error:  # noqa: BLE001 - raised again on the thread that waits for the start.
        started.set_exception(PodcourierError(f"Cannot start the embedded broker: {error}. Give --broker."))
        return
    started.set_result(None)
    await asyncio.to_thread(stop.wait)
    with suppress(TimeoutError):
        await asyncio.wait_for(broker.shutdown(), _SHUTDOWN_S)


@contextmanager
def embedded_broker(port: int) -> Iterator[None]:
    _require_free_port(port)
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
