"""A change costs ingest the same at a site of any size."""

from functools import partial

from tests.support.database_work import work_of
from tests.support.samples.sites import FakeSite, record, removal


def _work_of_each_change(database, site, name):
    changes = {
        "a new pod": [record(name)],
        "a change": [record(name, waiting="CrashLoopBackOff")],
        "a missed change": [record(name, restarts=1) | {"Missed": True, "Uptime": [1, 1000]}],
        "a removal": [removal(name)],
        "a heartbeat": [],
    }
    work = {}
    for kind, records in changes.items():
        report = {"stream": site.stream, "after": site.seq, "conn": "c1", "live": True, "records": records}
        work[kind] = work_of(database, partial(site.send, report))
        site.seq += len(records)
    return work


def test_one_change_reads_and_writes_no_more_at_a_large_site(database):
    site = FakeSite(database, "shop")
    site.report(*(record(f"first-{n}") for n in range(10)))
    site.report_live()
    small = _work_of_each_change(database, site, "till")
    site.report(*(record(f"more-{n}") for n in range(1000)))
    large = _work_of_each_change(database, site, "scale")
    assert min(small.values()) > 0
    assert not {kind: work for kind, work in large.items() if work > 2 * small[kind]}, small
