"""`python -m tests.cloud.web.at_scale`: what each response costs on a store of 300,000 pods, and of 10,000 sites."""

import statistics
import time
from contextlib import closing

from benchmarks.support import big_store, pods
from benchmarks.support.environment import DATABASES, Environment
from benchmarks.support.usage import cpu_seconds
from podcourier.cloud.store.database import open_store
from tests.cloud.web import big_fleet
from tests.support.web import served

COPIES, RUNS = 30, 3
NODE = big_store.FAILING_NODE
POD = pods.record(NODE, 0)
REQUESTS = [
    "fleet",
    "nodes?health=trouble",
    "pods?show=not-ready",
    f"node?node={NODE}",
    f"pods?node={NODE}",
    f"history?node={NODE}",
    f"pod?node={NODE}&uid={POD['UID']}",
    "workload?workload=pos",
    "pods?workload=pos",
    "pods",
    "pods?offset=290000",
    "pods?show=stale",
    f"pods?q={POD['UID']}",
    f"pods?q={POD['Name'][-5:]}",
    "pods?q=printer",
    "pods?namespace=retail",
    "pods?selector=app.kubernetes.io/name%3Dpos",
    "workloads",
    "rollouts",
]
FLEET_REQUESTS = [
    "incidents",
    "incidents?state=ended&node_selector=region%3Dnorth",
    "labels",
    "fleet?group_by=region",
    *(f"{name}?node_selector=region%3Dnorth" for name in ("fleet", "nodes", "workloads", "pods", "crashes")),
    "workload?workload=pos",
    "rollouts",
    "history?workload=pos&since=1d",
    "removed_pods?q=till",
]
PATHS = ["/metrics", *(f"/api/v1/{request}" for request in REQUESTS)]


def cost(db, path, postgres_pid):
    """Seconds of CPU and of waiting, on a new server: its cache is empty and it has no open connection."""

    def clocks():
        return time.process_time() + cpu_seconds(postgres_pid), time.monotonic()

    with served(db) as client:
        before, reply, after = clocks(), client.get(path), clocks()
    assert reply.status == 200, reply.text
    return [end - start for start, end in zip(before, after, strict=True)]


def print_costs(db, paths, postgres_pid):
    for path in paths:
        runs = [cost(db, path, postgres_pid) for _ in range(RUNS)]
        cpu, waited = map(statistics.median, zip(*runs, strict=True))
        print(f"{cpu:6.2f} s of CPU {waited:6.2f} s in all  {path}", flush=True)


if __name__ == "__main__":
    with Environment(scale=1) as env:
        for kind in DATABASES:
            print(kind)
            with env.database(kind) as db, closing(open_store(db)) as database:
                big_store.fill(database, COPIES)
                print_costs(db, PATHS, env.postgres.process.pid)
            with env.database(kind) as db, closing(open_store(db)) as database:
                big_fleet.fill(database)
                print_costs(db, [f"/api/v1/{each}" for each in FLEET_REQUESTS], env.postgres.process.pid)
