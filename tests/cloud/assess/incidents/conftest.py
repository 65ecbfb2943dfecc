import pytest

from tests.cloud.assess.incidents.fleet import Fleet


@pytest.fixture
def settled(sqlite_database):
    """Makes a fleet with one shop, whose till has been up since 0. It is 300 by then."""

    def make(rules="", database=sqlite_database, **details):
        fleet = Fleet(database, rules)
        shop = fleet.add(**details)
        fleet.run(300, step=100)
        return fleet, shop

    return make
