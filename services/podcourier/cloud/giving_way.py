"""How the feed and the forwarder leave the interpreter to ingest. Changes merge while they rest."""

from podcourier.cloud.vitals import Vitals

_MOST_TIMES_AS_LONG = 15
_LONGEST_REST_S = 3.0


def rest_after(worked_s: float, vitals: Vitals) -> float:
    """As long as the work took, for each report that waits for ingest."""
    return min(worked_s * min(vitals.waiting_reports, _MOST_TIMES_AS_LONG), _LONGEST_REST_S)
