"""The cache follows the store by reading only the pods that each commit names."""

import asyncio
import random
from contextlib import contextmanager
from functools import partial

from podcourier.cloud.forward.cache.site_cache import SiteCache
from podcourier.cloud.forward.cache.store_view import StoreView
from podcourier.cloud.forward.settings import ForwardSettings
from podcourier.cloud.process.stats import Stats
from podcourier.cloud.store.changes import Changes, Commit
from podcourier.cloud.store.watch import poll
from tests.cloud.forward.plan.builders import node
from tests.support.database_work import work_of
from tests.support.python_work import lines_run
from tests.support.samples.sites import FakeSite, record, removal

_COUNTED = ("podcourier.cloud.forward", "podcourier.cloud.queries")


class Following:
    """A cache of the site `shop`, which has a Node. Its event loop runs only within these methods."""

    def __init__(self, database, runner):
        self.cache = SiteCache(ForwardSettings(None), database, Stats(), 0)
        self.cache.set_synced(nodes=True, pods=True, outage=None)
        self.shop = self.cache.site("shop")
        self.shop.node = node()
        self._runner, self._changes = runner, Changes()
        poll(database, self._changes)
        view = StoreView(self.cache, database)
        self._task = runner.get_loop().create_task(view.run(self._changes, lambda: None))
        self._run_until(lambda: view.has_pods)

    def _run_until(self, condition):
        while not condition():
            self._runner.run(asyncio.wait([self._task], timeout=0.001))
            assert not self._task.done(), self._task.exception()

    def hear(self, commits):
        row = self.shop.row
        for commit in commits:
            self._changes.announce([commit])
        self._run_until(lambda: not commits or self.shop.row is not row)

    def take_queued(self):
        queue = self.cache.pod_queue
        keys = self._runner.run(queue.take(len(queue))) if len(queue) else []
        for key in keys:
            queue.done(key)
        return keys

    def summary(self):
        pods = {uid: (pod.digest, pod.mirror) for uid, pod in self.shop.pods.items()}
        return pods, {name: pod.uid for name, pod in self.shop.mirrored.items()}


@contextmanager
def following(database):
    with asyncio.Runner() as runner:
        yield Following(database, runner)


def _work_of_each_change(database, site, name):
    changes = {
        "a new pod": record(name),
        "a change": record(name, waiting="CrashLoopBackOff"),
        "a newer pod of that name": record(name, uid=f"newer-{name}"),
        "its removal": removal(name, uid=f"newer-{name}"),
    }
    work = {}

    def hear(kind):
        work[kind, "Python"] = lines_run(partial(view.hear, site.commits), *_COUNTED)

    with following(database) as view:
        view.take_queued()
        for kind, change in changes.items():
            site.report(change)
            work[kind, "SQLite"] = work_of(database, partial(hear, kind))
            assert len(view.take_queued()) == 1
    return work


def test_one_change_costs_no_more_at_a_large_site(sqlite_database):
    site = FakeSite(sqlite_database, "shop")
    site.report(*(record(f"first-{n}") for n in range(10)))
    small = _work_of_each_change(sqlite_database, site, "till")
    site.report(*(record(f"more-{n}") for n in range(1000)))
    large = _work_of_each_change(sqlite_database, site, "scale")
    assert min(small.values()) > 0
    assert not {kind: work for kind, work in large.items() if work > 2 * small[kind]}, small


def test_after_any_changes_heard_late_the_cache_equals_a_new_one(sqlite_database):
    """Few names and UIDs, so that pods are often renamed, and share a name."""
    chance, site, unheard = random.Random(1), FakeSite(sqlite_database, "shop"), list[Commit]()
    site.report(record("steady"))
    with following(sqlite_database) as view:
        for step in range(1, 81):
            name, uid = chance.choice("abc"), chance.choice("12345")
            site.report(
                removal(name, uid=uid) if chance.random() < 0.3 else record(name, uid=uid, restarts=step)
            )
            unheard += site.commits
            count = chance.randrange(3) if step % 10 else len(unheard)
            view.hear(unheard[:count])
            del unheard[:count]
            if not step % 10:
                with following(sqlite_database) as new:
                    assert view.summary() == new.summary()


def test_a_list_of_pods_that_turns_complete_is_read_with_the_row_that_says_so(sqlite_database):
    """Else a real pod would seem absent, and its deletion would be finished while it runs."""
    site = FakeSite(sqlite_database, "shop")
    site.report(record("first"))
    with following(sqlite_database) as view:
        site.report(record("second"))
        earlier = site.commits
        site.report(record("third"))
        site.report_live()
        view.hear(earlier)
        assert view.shop.row.has_all_pods
        assert "uid-third" in view.shop.pods


def test_after_a_restart_the_pods_that_changed_are_queued_first(sqlite_database):
    FakeSite(sqlite_database, "shop").report(*map(record, "abc"))
    with following(sqlite_database) as view:
        view.take_queued()
        for name in "ab":
            view.shop.pods[f"uid-{name}"].is_forwarded = True
        view.cache.queue_site(view.shop)
        assert view.take_queued()[0] == ("shop", view.shop.pods["uid-c"].mirror)
