"""A typo, or a variable that was exported for another command, changes nothing in a fleet."""

import pytest

from tests.enroll.test_enroll import contents


@pytest.mark.parametrize("broker", ["mqtts://elsewhere.invalid", "mqtt://127.0.0.1:1"])
def test_exported_variables_do_not_move_a_fleet(run_with, fleet, broker):
    before = contents(fleet.out)
    exported = {"PODCOURIER_BROKER": broker, "PODCOURIER_TOPIC_PREFIX": "other", "PODCOURIER_IMAGE": "x:1"}
    done = run_with("enroll", "shop-1", "--out", fleet.out, env=exported)
    assert done.code == 0 and contents(fleet.out) == before
    assert all(f"{name} was not used" in done.err for name in exported)


def test_a_variable_still_describes_a_new_fleet(run_with, tmp_path):
    run_with("enroll", "shop-1", "--out", tmp_path, env={"PODCOURIER_BROKER": "mqtts://new.invalid"})
    assert "mqtts://new.invalid:8883" in (tmp_path / "sites/shop-1/edge.env").read_text()


def test_renewing_makes_no_site_and_no_fleet_and_brings_none_back(run_with, fleet, tmp_path):
    def refusal(*sites, out=fleet.out):
        done = run_with("enroll", *sites, "--renew", "--out", out)
        assert done.code == 1
        return done.err

    run_with("forget", "shop-2", "--out", fleet.out, env={"XDG_DATA_HOME": tmp_path})
    before = contents(tmp_path)
    assert "shpo-1 is not a site of this fleet" in (said := refusal("shop-1", "shpo-1"))
    assert "Did you mean shop-1?" in said
    assert "was retired" in refusal("shop-2")
    assert "There is no CA" in refusal(out=tmp_path / "typo")
    assert contents(tmp_path) == before
