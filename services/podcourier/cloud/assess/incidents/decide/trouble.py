"""One subject's trouble through time, and the incident that it may become.

A *span* is a time in which the subject is in trouble. Spans that lie less than `wait` (--alert-after) apart are
one trouble, so flapping is one incident. The result is the same whether the spans arrive live or as a backlog.

    state     when                                                       new state
    (none)    a span begins                                              pending
    pending   its spans total `wait`, it flaps, or a span is urgent      open: it has a row
    open      the same holds of the time since it was last muted         due: it should be told
    any       no span for `wait`, or a crash loop's span ends            over

A trouble that is over is kept for as long as its spans may be read again, so that they start no second one.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from podcourier.cloud.assess.judge.conditions import FOREVER
from podcourier_schemas.health.cause import cause_rank

CRASH_LOOP = "crash-loop"
IGNORED = "the rules ignore it"  # The cause of an incident that an `ignore` rule ends.
_FLAPPING_SPANS = 5  # This many make an incident however short each is, once they have gone on for `wait`.


class Subject(NamedTuple):
    topic: str  # "link", "workload", "cloud", or what fails at a site, such as "disk".
    namespace: str | None = None
    workload: str | None = None


class Span(NamedTuple):
    since: int
    until: int = FOREVER
    kind: str | None = None  # None if nothing is known of that time. It neither starts nor ends a trouble.
    cause: str | None = None
    urgent_since: int | None = None  # When the trouble began, if it opens with no wait.


class Mute(NamedTuple):
    since: int
    until: int
    name: str | None  # For `muted_by`. With None the time is not the subject's fault, and opens nothing.


Piece = tuple[int, int, Mute | None]
MutesBetween = Callable[[int, int], Sequence[Mute]]


def cut(since: int, until: int, mutes: Sequence[Mute]) -> Iterator[Piece]:
    """Cut a time at the edges of the mutes. The last piece has no length, and says what holds at `until`."""
    edges = sorted({since, until, *(at for mute in mutes for at in mute[:2] if since < at < until)})
    for start, end in zip(edges, [*edges[1:], until], strict=True):
        holding = (mute for mute in mutes if mute.since <= start < mute.until)
        yield start, end, max(holding, key=lambda mute: (mute.name is None, mute.until), default=None)


@dataclass(slots=True)
class Trouble:
    """The store keeps these fields as JSON, by name: a new one needs a default."""

    kind: str
    cause: str | None
    started_at: int
    until: int  # It is known to have lasted until then.
    read_until: int  # Spans that end by then have been counted.
    is_active: bool = False  # A span holds at `until`.
    is_over: bool = False
    is_old: bool = False  # It was there before anyone could be told.
    is_excused: bool = False  # Some of it was not its subject's fault, as when the machine was off.
    offline: bool = False

    counted: int = 0  # Milliseconds in trouble.
    unmuted: int = 0  # Those since it was last muted.
    spans: int = 0  # Also since then.
    unmuted_since: int | None = None
    is_open: bool = False
    is_due: bool = False
    muted_by: str | None = None
    wakes_at: int | None = None  # When it changes next, if nothing else does.

    incident_id: int | None = None
    told_kind: str | None = None  # None until its start is told.
    row_digest: int = 0

    def ends_at(self, wait: int) -> int:
        return self.until if self.kind == CRASH_LOOP else self.until + wait

    def ends_before(self, span: Span, wait: int) -> bool:
        was_no_trouble = self.is_excused and not self.is_open and span.since > self.until
        return was_no_trouble or span.since >= self.ends_at(wait)

    def mute(self, name: str | None) -> None:
        """Start the wait again."""
        self.unmuted, self.spans, self.unmuted_since = 0, 0, None
        if name is None:
            self.counted, self.is_excused = 0, True
        else:
            self.muted_by = name

    def count_again(self) -> None:
        """Go back to the start of the span that holds."""
        self.until = self.read_until
        self.mute(None)

    def add(self, span: Span, now: int, wait: int, mutes: MutesBetween, counts_from: int) -> None:
        end, is_active = min(span.until, now), span.until > now
        self.wakes_at = span.until if is_active and span.until != FOREVER else None
        if span.kind is not None:
            self._describe(span.kind, span, end, wait)
            if not self.is_due:
                self.spans += span.since > self.until or self.unmuted_since is None
                start = min(max(span.since, self.until, counts_from), end)
                pieces = list(cut(start, end, mutes(start, end + 1)))
                self._count(span, pieces if is_active else pieces[:-1], wait)
        # A span may end a moment before the time that was counted, since its end took that long to arrive.
        self.until = max(end, self.until) if is_active else end
        self.read_until = max(self.read_until, span.since if is_active else end)
        self.is_active = is_active

    def _wake_by(self, at: int) -> None:
        self.wakes_at = min(at, self.wakes_at or at)

    def _describe(self, kind: str, span: Span, end: int, wait: int) -> None:
        if kind == self.kind:
            if not self._explains_more_than(span.cause):
                self.cause = span.cause
        elif kind == CRASH_LOOP or not self.is_open or end - span.since >= wait:
            self.kind, self.cause = kind, span.cause
        elif span.until > end:  # A missing workload is down for a moment as it starts, which is no news.
            self._wake_by(span.since + wait)
        if span.urgent_since is not None:
            self.started_at = min(self.started_at, span.urgent_since)

    def _explains_more_than(self, cause: str | None) -> bool:
        """A workload that recovers is "starting" last, which does not say why it was down."""
        if cause is None or self.cause is None or self.cause == IGNORED:
            return cause is None
        return cause_rank(self.cause) > cause_rank(cause) or self.cause.startswith(cause)

    def _count(self, span: Span, pieces: Sequence[Piece], wait: int) -> None:
        is_urgent = span.urgent_since is not None
        for since, until, mute in pieces:
            self.counted += until - since
            if mute:
                self.mute(mute.name)
                self.is_open |= mute.name is not None and (is_urgent or self.counted >= wait)
                continue
            self.unmuted += until - since
            self.unmuted_since = self.unmuted_since or since
            flaps = self.spans >= _FLAPPING_SPANS and until - self.unmuted_since >= wait
            if self.unmuted >= wait or flaps or (is_urgent and self.muted_by is None):
                self.is_open, self.is_due, self.muted_by = True, True, None
                return
            self.is_open |= self.counted >= wait
        if pieces and span.until > (now := pieces[-1][1]):
            mute = pieces[-1][2]
            self._wake_by(mute.until if mute else now + wait - self.unmuted)
            if not self.is_open and not (mute and mute.name is None):
                self._wake_by(now + wait - self.counted)


class Setting(NamedTuple):
    """What `follow` needs to know besides the spans."""

    now: int  # The spans are complete until then.
    wait: int
    mutes: MutesBetween = lambda since, until: ()
    first_at: int = 0  # What was over by then is history, and what had begun is old.
    old_until: int = -1
    away_until: int = 0
    connected: Sequence[tuple[int, int]] = ()  # Times before that in which the site was not away.
    may_end: bool = True

    def was_away(self, span: Span) -> bool:
        was_heard = any(since < span.until and span.since < until for since, until in self.connected)
        return span.until <= self.away_until and not was_heard


def _unread(trouble: Trouble | None, spans: Iterable[Span], setting: Setting) -> list[Span]:
    read_until = max(trouble.read_until if trouble else 0, setting.first_at)
    unread = [span for span in spans if span.until > read_until and span.since <= setting.now]
    if trouble and trouble.is_active:
        # Some troubles have no history. One that has gone is taken to have lasted until that was seen.
        resumed_at = unread[0].since if unread else max(setting.now, trouble.until)
        if not unread or resumed_at > trouble.until:
            return [Span(trouble.until, resumed_at), *unread]
    return unread


def follow(trouble: Trouble | None, spans: Iterable[Span], setting: Setting) -> list[Trouble]:
    """Apply one subject's spans, which are in order. Return its troubles: all but the last are over."""
    now, wait = setting.now, setting.wait
    troubles = [trouble] if trouble else []
    for span in _unread(trouble, spans, setting):
        if trouble and not trouble.is_active:
            trouble.is_over |= trouble.ends_before(span, wait)
        if span.kind is None and trouble and span.since > trouble.until:
            continue
        if trouble is None or trouble.is_over:
            if span.kind is None:
                continue
            since = max(span.since, trouble.until if trouble else 0)
            is_old = span.since <= setting.old_until
            trouble = Trouble(span.kind, span.cause, since, since, since, is_old=is_old, offline=True)
            troubles.append(trouble)
        trouble.add(span, now, wait, setting.mutes, counts_from=setting.first_at - wait)
        trouble.offline &= setting.was_away(span)
    if trouble and not trouble.is_active and not trouble.is_over:
        trouble.is_over = setting.may_end and now >= trouble.ends_at(wait)
        trouble.wakes_at = trouble.ends_at(wait) if setting.may_end else None
    return troubles
