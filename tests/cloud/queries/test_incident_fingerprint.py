from podcourier.cloud.queries.incidents.listing import fingerprint
from podcourier_schemas.times import EPOCH
from tests.support.samples.incidents import add_incident, change_incident


def test_the_fingerprint_changes_with_all_that_can_change_in_an_incident_and_only_then(database):
    seen = []

    def note():
        with database.reading() as connection:
            assert fingerprint(connection) == fingerprint(connection)
            seen.append(fingerprint(connection))

    note()
    add_incident(database, "workload-down", "shop-1", 10)
    note()
    for change in (
        {"cause": "exit code 1"},
        {"cause": "exit code 2"},
        {"kind": "crash-loop"},
        {"started_at": EPOCH},
        {"muted_by": "silence 1"},
        {"notified_at": EPOCH},
        {"ended": 20},
    ):
        change_incident(database, 1, **change)
        note()
    add_incident(database, "workload-down", "shop-1", 30, 40, offline=True)
    note()
    assert len(set(seen)) == len(seen)
