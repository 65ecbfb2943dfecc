from tests.soak.run import Plan, soak
from tests.support.scripted import ScriptedSite, Verdict


def test_a_short_soak_kills_every_kind_of_process_and_loses_nothing(tmp_path):
    result = soak(Plan(db="postgres", changes=2000, kills=5, edges=2), tmp_path, print)
    assert result.passed, str(result)
    assert result.changes >= 2000
    assert set(result.kills) == {"cloud", "edge", "mosquitto", "postgres"}


def test_the_verdict_sees_each_kind_of_fault(tmp_path):
    site = ScriptedSite(tmp_path, "shop-1")
    site.change("till", "scale")
    site.change("till", remove=["scale"])
    first, second = [("scale", 1), ("till", 1)], [("till", 2), ("scale", None)]

    assert Verdict.of(first + second, site.changes) == Verdict()
    assert Verdict.of(first + second[:1], site.changes) == Verdict(lost=1)
    assert Verdict.of(first + first[:1] + second, site.changes) == Verdict(doubled=1)
    assert Verdict.of([*first, ("till", 7), *second], site.changes) == Verdict(invented=1)
    assert Verdict.of(second + first, site.changes) == Verdict(out_of_order=1)
