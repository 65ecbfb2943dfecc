"""Where in the dashboard a notification's link leads."""

from collections.abc import Sequence
from urllib.parse import urlencode

from podcourier.cloud.notify.message import Incident

_MOST_IDS = 10  # A link must leave room for the words, also in a short message.


def incident_url(dashboard_url: str | None, incident_id: int) -> str | None:
    """A store that has failed since the cloud started has given its incident no id, which is then 0."""
    page = f"incident?id={incident_id}" if incident_id else ""
    return f"{dashboard_url.rstrip('/')}/#/{page}" if dashboard_url else None


def with_id(incident: Incident, incident_id: int) -> Incident:
    dashboard_url = incident["url"] and incident["url"].partition("#")[0]
    return incident | {"id": incident_id, "url": incident_url(dashboard_url, incident_id)}


def message_url(incidents: Sequence[Incident]) -> str | None:
    """One link for all of a message's incidents, which come in the order in which it tells them.

    Of one site's, it is the first one's page, which lists the others.
    """
    if not (linked := [each for each in incidents if each["url"]]):
        return None
    first: str = linked[0]["url"]
    if len({each["node"] for each in linked}) == 1:
        return first
    front_page = first.partition("#")[0]
    ids = [each["id"] for each in linked if each["id"]]
    if len(ids) <= _MOST_IDS:
        return f"{front_page}#/incidents?{urlencode({'id': ids}, doseq=True)}"
    return f"{front_page}#/incidents?state=ended" if all(each["ended_at"] for each in linked) else front_page
