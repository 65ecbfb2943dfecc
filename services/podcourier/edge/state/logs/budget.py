"""Limits the text of the logs that a site sends in a day. No I/O; times are Unix seconds.

A day starts with its first log. Its count is among the outbox's counters, so a restart does not renew it.
The end of the budget is kept for containers that have sent nothing that day: one crash loop must not silence the rest.
"""

import zlib
from collections.abc import Sequence
from typing import NamedTuple, Self

from podcourier_schemas.limits import LOG_BYTES_A_DAY, MIB

OVER_BUDGET = f"the site has reached its limit of {LOG_BYTES_A_DAY // MIB} MiB of logs a day"
_DAY_S = 86_400
_RESERVED_BYTES = LOG_BYTES_A_DAY // 8
_CONTAINERS_REMEMBERED = 64


class LogDay(NamedTuple):
    began_at: float = 0.0
    used: int = 0
    containers: Sequence[int] = ()  # Hashes of the names of those that have sent a log.
    set_back_to: float | None = None  # The first time that the clock showed before `began_at`.

    def at(self, now: float) -> Self:
        """A clock that starts in 1970 and is then corrected renews nothing. One that stays set back counts anew."""
        if not self.used or now - self.began_at >= _DAY_S:
            return type(self)(now)
        if now >= self.began_at:
            return self._replace(set_back_to=None)
        since = now if self.set_back_to is None else min(self.set_back_to, now)
        return type(self)(now) if now - since >= _DAY_S else self._replace(set_back_to=since)

    def with_text(self, container: str, text: str) -> Self | None:
        """None if the text does not fit."""
        name, used = zlib.crc32(container.encode()), self.used + len(text.encode())
        if used > LOG_BYTES_A_DAY - (_RESERVED_BYTES if name in self.containers else 0):
            return None
        others = [each for each in self.containers if each != name]
        return self._replace(used=used, containers=[*others, name][-_CONTAINERS_REMEMBERED:])
