"""Tells each of a returning site's `crashes` once: with the incident that it belongs to, or else by itself."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta
from operator import itemgetter

from podcourier.cloud.notify.message import Incident
from podcourier.cloud.notify.text.wording import time_of

_BEFORE_START = timedelta(minutes=1)  # A workload can be seen to be down a little after its crash.
_workload_of = itemgetter("node", "namespace", "workload")


def _ending(crash: Incident) -> str:
    return "ended" if crash["exit_code"] is None else f"exited with code {crash['exit_code']}"


def _as_incident(crash: Incident, site: Incident) -> Incident:
    reason = f" ({crash['reason']})" if crash["reason"] else ""
    return {key: crash[key] for key in ("node", "namespace", "workload", "container", "log")} | {
        "id": None,
        "kind": "crash",
        "started_at": crash["happened_at"],
        "ended_at": crash["happened_at"],
        "cause": f"container {crash['container']} {_ending(crash)}{reason}",
        "offline": True,
        "labels": site["labels"],
        "url": site["url"],
    }


def _is_during(crash: Incident, incident: Incident) -> bool:
    at = time_of(crash, "happened_at")
    if incident["ended_at"] and at > time_of(incident, "ended_at"):
        return False
    return at >= time_of(incident, "started_at") - _BEFORE_START


def with_crashes(incidents: Sequence[Incident]) -> list[Incident]:
    """The incidents without `crashes`, and one of the kind "crash" for each crash that none of them tells."""
    told = [{key: value for key, value in each.items() if key != "crashes"} for each in incidents]
    by_workload = defaultdict(list)
    for each in told:
        by_workload[_workload_of(each)].append(each)
        if not each["workload"]:  # A site's log is that of one of its crashes.
            each["log"] = None
    for site in incidents:
        for crash in site.get("crashes", ()):
            alone = _as_incident(crash, site)
            its = next((each for each in by_workload[_workload_of(crash)] if _is_during(crash, each)), None)
            if its is None:
                told.append(alone)
                continue
            its["log"] = its["log"] or crash["log"]
            if _ending(crash) not in (its["cause"] or ""):
                its.setdefault("last_crash", alone["cause"])
    return told
