import pytest

from podcourier.cloud.notify.links import incident_url, with_id
from podcourier.cloud.notify.text.composing import drafts
from tests.support.samples.messages import DASHBOARD, NOW, incident, message


def link(*incidents):
    return next(drafts(message(*incidents), NOW)).link


def test_a_message_of_one_site_links_to_the_incident_that_it_tells_first():
    ended, down = incident(workload="scale", ended=1), incident()
    assert link(ended, down) == down["url"]


def test_a_message_of_a_few_sites_links_to_its_own_incidents():
    first, second = incident(node="a"), incident(node="b", ended=1)
    assert link(first, second) == f"{DASHBOARD}#/incidents?id={first['id']}&id={second['id']}"


@pytest.mark.parametrize(("ended", "page"), [(None, ""), (1, "#/incidents?state=ended")])
def test_a_message_of_many_sites_links_to_a_list_that_has_them(ended, page):
    assert link(*(incident(node=f"shop-{n}", ended=ended) for n in range(11))) == DASHBOARD + page


def test_a_failure_of_the_store_links_to_the_front_page_until_it_has_an_id():
    failure = {"id": 0, "url": incident_url(DASHBOARD, 0)}
    assert failure["url"] == f"{DASHBOARD}#/"
    assert with_id(failure, 7) == {"id": 7, "url": f"{DASHBOARD}#/incident?id=7"}
    assert with_id({"id": 0, "url": None}, 7) == {"id": 7, "url": None}
