"""A site's link to the broker: a relay on loopback that can be cut."""

import asyncio
import socket
from contextlib import closing, suppress

from podcourier.tasks import first_to_finish

_CHECK_S = 0.05


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while data := await reader.read(65_536):
        writer.write(data)
        await writer.drain()


class Cable:
    """Any thread may set `is_cut`. The agent and the broker then see what a real outage shows them."""

    def __init__(self, listener: socket.socket, broker_port: int) -> None:
        self._listener, self._broker_port = listener, broker_port
        self.port: int = listener.getsockname()[1]
        self.is_cut = False

    async def serve(self) -> None:
        server = await asyncio.start_server(self._relay, sock=self._listener)
        with closing(server):
            await asyncio.Event().wait()

    async def _relay(self, from_site: asyncio.StreamReader, to_site: asyncio.StreamWriter) -> None:
        # Python 3.11 logs a connection's handler that ends cancelled.
        with closing(to_site), suppress(OSError, asyncio.CancelledError):
            if not self.is_cut:
                from_broker, to_broker = await asyncio.open_connection("127.0.0.1", self._broker_port)
                with closing(to_broker):
                    await first_to_finish(
                        _copy(from_site, to_broker), _copy(from_broker, to_site), self._cut()
                    )

    async def _cut(self) -> None:
        while not self.is_cut:
            await asyncio.sleep(_CHECK_S)
