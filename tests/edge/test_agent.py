import asyncio
import socket
from itertools import count

from podcourier.edge.agent import EdgeSettings, run_edge
from podcourier.edge.collector import MAX_QUEUED_PER_SOURCE
from podcourier.edge.sources.settings import SourceSettings
from podcourier.edge.state.database import open_state
from podcourier.edge.state.outbox import Outbox
from podcourier.link.broker import Broker
from tests.edge.sources.samples import pod, web_server
from tests.support.programs import wait_until


def test_a_stop_records_the_readings_that_are_still_queued(tmp_path):
    async def stop_with_a_long_queue(settings, requests):
        agent = asyncio.create_task(run_edge(settings, stop := asyncio.Event()))
        while not (requests or agent.done()):
            await asyncio.sleep(0)
        wait_until(lambda: len(requests) >= MAX_QUEUED_PER_SOURCE)  # Blocks the loop, so nothing is merged.
        queued = len(requests) - 1  # The last answer may be on its way.
        stop.set()
        await agent
        return queued

    numbers = count()
    with (
        web_server(lambda request: request.reply([pod(message=str(next(numbers)))])) as server,
        socket.socket() as not_listening,
    ):
        not_listening.bind(("127.0.0.1", 0))
        broker = Broker.parse(f"mqtt://127.0.0.1:{not_listening.getsockname()[1]}")
        sources = SourceSettings((server.url,), interval=0.001)
        settings = EdgeSettings(node="site", broker=broker, state_dir=tmp_path, sources=sources)
        queued = asyncio.run(stop_with_a_long_queue(settings, server.requests))
    with open_state(tmp_path) as connection:
        rows = Outbox(connection, 10**9).oldest(10**9, queued)
    assert [int(row.record["Status"]["message"]) for row in rows] == list(range(queued))
