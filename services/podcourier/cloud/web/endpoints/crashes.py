"""Crashes, with their last lines."""

from datetime import datetime

from pydantic import BaseModel, Field
from sqlalchemy import Connection

from podcourier.cloud.queries.crashes import by_image, listing
from podcourier.cloud.queries.fetching.paging import Page, Window
from podcourier.cloud.web.endpoints.base import ListInTime, PageOf
from podcourier.cloud.web.endpoints.parameters import PodSelector, Texts
from podcourier.cloud.web.endpoints.pods import OfPod


class Crash(OfPod):
    id: int
    pod: str
    container: str | None
    image: str | None
    happened_at: datetime
    offline: bool
    exit_code: int | None
    reason: str | None
    times: int
    log: str | None
    no_log: str | None = Field(description="Why `log` holds no lines, or null if it does.")


class ListCrashes(ListInTime):
    """A page of crashes, the newest first."""

    answer = PageOf[Crash]
    uid: Texts = ()
    image: Texts = ()
    selector: PodSelector = ()

    def page(self, connection: Connection, window: Window) -> Page:
        return listing.page(connection, self.to_filter(), window)


class ImageCrashes(BaseModel):
    image: str | None
    crashes: int
    nodes: int
    last_at: datetime
    example: Crash = Field(description="A recent one that has its last lines, or else the newest.")


class ListCrashesByImage(ListInTime):
    """A page of images with their crashes counted, the last to crash first."""

    answer = PageOf[ImageCrashes]

    def page(self, connection: Connection, window: Window) -> Page:
        return by_image.page(connection, self.to_filter(), window)
