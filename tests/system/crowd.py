"""python -m tests.system.crowd URL FOLDER COUNT: many real agents in one process, which would not fit as many."""

import asyncio
import resource
import sys
from pathlib import Path

from podcourier.edge.agent import EdgeSettings, run_edge
from podcourier.edge.sources.settings import SourceSettings
from podcourier.link.broker import Broker
from tests.support.scripted import ScriptedSite

HEARTBEAT_S = 5


async def run_crowd(url, folder, count):
    sites = [ScriptedSite(folder / f"crowd-{index}", f"crowd-{index}") for index in range(count)]
    async with asyncio.TaskGroup() as agents:
        for site in sites:
            site.change("till")
            settings = EdgeSettings(
                node=site.node,
                broker=Broker.parse(url),
                state_dir=site.state_dir,
                sources=SourceSettings((f"file:{site.file}",), interval=3600),
                heartbeat=HEARTBEAT_S,
            )
            agents.create_task(run_edge(settings, asyncio.Event()))


if __name__ == "__main__":
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    asyncio.run(run_crowd(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])))
