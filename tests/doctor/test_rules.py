from podcourier.cloud.labels.writing import label_sites
from podcourier.doctor.rules import check_rules


def test_a_bad_file_fails_and_a_selector_that_matches_no_site_is_warned_of(sqlite_database, store, tmp_path):
    label_sites(sqlite_database, {"shop-1": {"kind": "shop"}})
    path = tmp_path / "rules.yaml"
    path.write_text("expect: [{nodes: kind=shop}, {nodes: kind=shops}, {}]\nclosed: [{nodes: kind=shops}]")
    valid, warning = check_rules(path, store)
    assert (valid.verdict, warning.verdict) == ("ok", "warning")
    assert "'kind=shops' matches no site" in warning.detail

    path.write_text("closed:\n  - {days: [sundae]}")
    (failure,) = check_rules(path, store)
    assert failure.verdict == "failed" and "line 2" in failure.detail
