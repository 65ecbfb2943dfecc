"""What the flags say of notifications."""

from dataclasses import dataclass, field

from podcourier.cloud.process.routes import Route


@dataclass(frozen=True)
class NotifySettings:
    routes: tuple[Route, ...] = ()
    dashboard_url: str | None = None
    ping_url: str | None = field(default=None, repr=False)
