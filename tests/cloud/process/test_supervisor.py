import threading

from podcourier.cloud.process.stats import Stats
from podcourier.cloud.process.supervisor import while_leading


def test_a_follower_that_meets_a_bug_is_logged_and_starts_again(database, caplog):
    stop, starts = threading.Event(), []

    def feed(_):
        starts.append("started")
        if len(starts) == 1:
            raise KeyError("a bug")
        stop.set()

    while_leading(database, "feed", feed, Stats(), rest=0)(stop)
    assert len(starts) == 2
    assert "The feed met a bug" in caplog.text and "KeyError" in caplog.text
