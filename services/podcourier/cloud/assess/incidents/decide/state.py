"""All that is remembered of a site, or of the cloud, between two steps."""

from dataclasses import dataclass, field, fields
from typing import Self

import orjson

from podcourier.cloud.assess.incidents.decide.trouble import Subject, Trouble
from podcourier.cloud.assess.judge.plan import CLOCK_SET_BACK_MS, LATE_MS


@dataclass(slots=True)
class State:
    """The store keeps these fields as JSON, by name: a new one needs a default."""

    first_at: int | None = None  # From when on its troubles are followed.
    summary_at: int | None = None  # When its old troubles are told, until they have been.
    read_until: int = 0  # Its history was complete until then, and has been followed.
    history_id: int = 0
    behind_since: int | None = None  # Since when its rows are current and its history is not.

    stale_since: int | None = None
    was_silent: bool = False
    away_since: int | None = None  # Until its return is told, or turns out to be no news.
    away_until: int = 0
    # The times between two absences, since its workloads were last followed.
    connected: list[tuple[int, int]] = field(default_factory=list)
    back_at: int | None = None  # Its workloads wait from here until `held_until`.
    held_until: int | None = None
    long_absences: int = 0  # Those that started the hold again, since its workloads were last followed.

    troubles: dict[Subject, Trouble] = field(default_factory=dict)

    @property
    def read_from(self) -> int:
        """A change arrives a little after it happened, so each step reads some of the past again."""
        return max(min(self.read_until, self.away_since or self.read_until) - LATE_MS, 0)

    def to_json(self) -> str:
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return orjson.dumps(values | {"troubles": list(self.troubles.items())}, default=tuple).decode()

    @classmethod
    def from_json(cls, text: str) -> Self:
        values = orjson.loads(text)
        troubles = {Subject(*subject): Trouble(**trouble) for subject, trouble in values.pop("troubles", ())}
        return cls(**values, troubles=troubles)

    def follow_clock(self, stepped_at: int, now: int) -> None:
        """After the cloud's clock was set back, nothing must wait for it to catch up."""
        if stepped_at <= now + CLOCK_SET_BACK_MS:
            return
        for holder, names in (
            (self, ("first_at", "summary_at", "read_until", "behind_since", "stale_since")),
            (self, ("away_since", "away_until", "back_at", "held_until")),
            *(
                (each, ("started_at", "until", "read_until", "unmuted_since"))
                for each in self.troubles.values()
            ),
        ):
            for name in names:
                if (at := getattr(holder, name)) is not None:
                    setattr(holder, name, min(at, now))
