"""The ledger that 0.1.0 wrote for three sites, of which it renewed one and forgot one."""

import json

from podcourier.enroll.ledger import Ledger
from tests.formats import RELEASED

SAVED = (RELEASED / "0.1.0" / "ledger.json").read_text()


def test_a_released_ledger_opens_whole_and_keeps_its_format_until_it_must_change():
    then, ledger = json.loads(SAVED), Ledger.model_validate_json(SAVED)
    assert (ledger.sites(), ledger.forgotten()) == ({"shop-1", "shop-2"}, ["shop-3"])
    assert json.loads(ledger.to_json()).keys() == then.keys()
    assert json.loads(ledger.to_json())["format"] == 1

    ledger.upgrade()
    now = json.loads(ledger.to_json())
    assert (now["format"], now["issued"]) == (2, then["issued"])
    assert now["settings"].items() >= then["settings"].items()
