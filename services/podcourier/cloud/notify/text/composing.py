"""Arranges a message's incidents in sections, and writes drafts of it from the fullest to the shortest.

A few incidents are told one by one. More are summed up: by kind, and by workload while there are few of those. Each
line is escaped last and as a whole, so no piece of a site's text can be missed, or join another to make markup.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from operator import itemgetter
from typing import Literal, NamedTuple

from podcourier.cloud.notify.links import message_url
from podcourier.cloud.notify.message import Incident, Message
from podcourier.cloud.notify.text.crashes import with_crashes
from podcourier.cloud.notify.text.escaping import escaped, one_line
from podcourier.cloud.notify.text.wording import VERBS, Detail, details, headline, is_return, sites_of

_TITLE_LENGTH = 150  # Slack's limit for a header.
_MOST_ONE_BY_ONE = 3  # Of one kind and workload.
_MOST_WORKLOADS = 10  # Of one kind.
_DETAILS = (Detail(10, 400, 10), Detail(5, 300, 10), Detail(3, 200, 5), Detail(1, 120, 3))
_TEST_TITLE = "A test message from podcourier"
_TEST_BODY = "Someone ran podcourier doctor --send-test. Incidents will arrive here. Nothing needs doing."

Section = Literal["open", "back", "still", "meanwhile", "ended", "earlier"]
_HEADINGS: dict[Section, str] = {
    "open": "New:",
    "back": "Back online:",
    "still": "Still down:",
    "meanwhile": "While offline:",
    "ended": "Resolved:",
    "earlier": "Earlier:",
}
_TITLE_PREFIXES: dict[Section, str] = {
    "meanwhile": "while offline, ",
    "ended": "resolved: ",
    "earlier": "earlier, ",
}
_subject = itemgetter("node", "namespace", "workload")


class Text(NamedTuple):
    title: str
    lines: list[str]  # An empty one ends a paragraph.
    link: str | None


def _sections(message: Message) -> dict[Section, list[Incident]]:
    told = with_crashes(message.incidents)
    returned = {each["node"] for each in told if is_return(each) or (each["ended_at"] and each["offline"])}
    in_trouble = {_subject(each) for each in told if not each["ended_at"] and each["workload"]}
    sections: dict[Section, list[Incident]] = {section: [] for section in _HEADINGS}
    for each in sorted(told, key=lambda each: list(VERBS).index(each["kind"])):
        if not each["ended_at"]:
            is_still = message.occasion == "return" and each["node"] in returned
            sections["still" if is_still else "open"].append(each)
        elif is_return(each):
            sections["back"].append(each)
        elif each["offline"]:
            sections["meanwhile"].append(each)
        else:  # What is in trouble again must not read as resolved.
            sections["earlier" if _subject(each) in in_trouble else "ended"].append(each)
    return {section: incidents for section, incidents in sections.items() if incidents}


def _by(key: str, incidents: Sequence[Incident]) -> list[list[Incident]]:
    groups = defaultdict(list)
    for each in incidents:
        groups[each[key]].append(each)
    return list(groups.values())


def _paragraphs(incidents: Sequence[Incident], summed_up: bool) -> Iterator[list[Incident]]:
    """The incidents of each paragraph."""
    for of_kind in _by("kind", incidents):
        workloads = sorted(_by("workload", of_kind), key=len, reverse=True)
        if summed_up:
            workloads = [of_kind]
        elif len(workloads) > _MOST_WORKLOADS:
            widespread = [
                alike for alike in workloads[: _MOST_WORKLOADS - 1] if len(alike) > _MOST_ONE_BY_ONE
            ]
            workloads = [*widespread, [each for alike in workloads[len(widespread) :] for each in alike]]
        for alike in workloads:
            if summed_up or len(alike) > _MOST_ONE_BY_ONE:
                yield alike
            else:
                yield from ([each] for each in alike)


def title_of(message: Message) -> str:
    if message.occasion == "test":
        return _TEST_TITLE
    sections = _sections(message)
    # A title that starts with a site's return has named the site.
    with_site = next(iter(sections), None) != "back" or len(sites_of(message.incidents)) > 1
    parts: list[tuple[str, int]] = []
    for section, incidents in sections.items():
        prefix = _TITLE_PREFIXES.get(section, "")
        prefix = prefix if parts else prefix.capitalize()
        for at, alike in enumerate(_by("kind", incidents)):
            words = headline(alike, with_site)
            if section == "still":
                words = words.replace(" is ", " is still ", 1).replace(" are ", " are still ", 1)
            parts.append((words if at else prefix + words, len(alike)))
    lead = "Already open: " if message.occasion == "summary" else ""
    for shown in (3, 2, 1):
        left = sum(count for _, count in parts[shown:])
        more = [f"and {left:,} more"] if left else []
        title = escaped(lead + "; ".join([words for words, _ in parts[:shown]] + more))
        if len(title) <= _TITLE_LENGTH:
            return title
    return title[: _TITLE_LENGTH - 1] + "…"


def _body(message: Message, now: datetime, detail: Detail | None, summed_up: bool) -> Iterator[str]:
    """With no `detail`, only the headlines."""
    sections = _sections(message)
    is_one_site = len({each["node"] for each in message.incidents}) == 1
    if message.occasion == "summary":
        yield from ("These troubles began before podcourier could tell of them.", "")
    is_first = True
    for section, incidents in sections.items():
        paragraphs = list(_paragraphs(incidents, summed_up))
        # The title is the headline of a lone paragraph, and of a return that comes first.
        is_in_title = is_first and len(paragraphs) == 1 and (len(sections) == 1 or section == "back")
        if len(sections) > 1 and not is_in_title:
            yield _HEADINGS[section]
        for alike in paragraphs:
            with_site = is_first or not is_one_site
            if not is_in_title:
                yield f"• {headline(alike, with_site=not is_one_site)}"
            if detail:
                yield from (*details(alike, now, detail, with_site), "")
            is_first = False


def drafts(message: Message, now: datetime) -> Iterator[Text]:
    """Each is shorter than the one before, and the last is the title alone. A receiver takes the first that fits."""
    title = title_of(message)
    link = message_url([each for section in _sections(message).values() for each in section])
    if message.occasion == "test":
        yield Text(title, [_TEST_BODY], link)
    else:
        plans: list[tuple[Detail | None, bool]] = [(detail, False) for detail in _DETAILS]
        plans += [(_DETAILS[-2], True), (_DETAILS[-1], True), (Detail(0, 60, 2), True), (None, True)]
        for detail, summed_up in plans:
            lines = [escaped(one_line(line, 1000)) for line in _body(message, now, detail, summed_up)]
            yield Text(title, "\n".join(lines).strip().splitlines(), link)
    yield from (Text(title, [], link), Text(title, [], None))
