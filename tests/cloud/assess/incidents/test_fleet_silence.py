"""Silences and the cloud's own incidents. --alert-after is 120, and each story starts at 300."""


def test_work_on_the_broker_within_a_silence_of_the_fleet_is_recorded_and_not_told(settled):
    fleet, shop = settled()
    fleet.silence(600)
    fleet.problems["broker"] = "the connection was refused"
    fleet.run(550, step=50)
    assert fleet.incidents("muted_by") == [("cloud", 300, None, "silence 1")]
    fleet.problems["broker"] = None
    shop.reconnect()
    fleet.run(400, step=50)
    assert fleet.incidents("muted_by") == [("cloud", 300, 850, "silence 1")] and not fleet.told


def test_a_failure_that_outlasts_the_silence_is_told_after_it(settled):
    fleet, _ = settled()
    fleet.silence(300)
    fleet.silence(3000, node="shop")
    fleet.silence(3000, workload="*")
    fleet.problems["forwarder"] = "the API server refuses us"
    fleet.run(500, step=20)
    assert [(each.at, each.event, each.subject) for each in fleet.told] == [(720, "opened", "forwarder")]
    assert fleet.incidents("muted_by") == [("cloud", 300, None, None)]
    fleet.silence(40)
    fleet.run(20)
    assert fleet.incidents("muted_by") == [("cloud", 300, None, "silence 4")]
    fleet.run(40)
    assert fleet.incidents("muted_by") == [("cloud", 300, None, None)]
