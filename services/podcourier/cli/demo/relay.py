"""A TCP relay between one site and the broker, which the demo cuts to simulate an outage."""

import asyncio
import socket
from contextlib import closing, suppress

from podcourier.cli.demo.loopback import LOOPBACK
from podcourier.tasks import first_to_finish

_CHECK_S = 0.05


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while data := await reader.read(65_536):
        writer.write(data)
        await writer.drain()


class BreakableRelay:
    """Any thread may set `is_cut`. The agent and the broker then see their connection close."""

    def __init__(self, listener: socket.socket, broker_port: int) -> None:
        self._listener, self._broker_port = listener, broker_port
        self.port: int = listener.getsockname()[1]
        self.is_cut = False

    async def serve(self) -> None:
        server = await asyncio.start_server(self._handle, sock=self._listener)
        with closing(server):
            await asyncio.Event().wait()

    async def _handle(self, from_site: asyncio.StreamReader, to_site: asyncio.StreamWriter) -> None:
        # Python 3.11 logs an error for a cancelled connection handler, so suppress the cancellation.
        with closing(to_site), suppress(OSError, asyncio.CancelledError):
            if not self.is_cut:
                from_broker, to_broker = await asyncio.open_connection(LOOPBACK, self._broker_port)
                with closing(to_broker):
                    await first_to_finish(
                        _copy(from_site, to_broker), _copy(from_broker, to_site), self._wait_for_cut()
                    )

    async def _wait_for_cut(self) -> None:
        while not self.is_cut:
            await asyncio.sleep(_CHECK_S)
