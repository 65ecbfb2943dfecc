"""Checks the cloud's rules file, and that its selectors match sites."""

from collections.abc import Generator
from contextlib import closing
from pathlib import Path

from sqlalchemy import select

from podcourier.cloud.assess.rules import RulesFile
from podcourier.cloud.notify.receivers import open_receiver
from podcourier.cloud.process.routes import Route
from podcourier.cloud.store.database import read_store
from podcourier.cloud.store.schema import views
from podcourier.doctor.findings import Finding
from podcourier.errors import PodcourierError


def check_rules(path: Path, db: str | None) -> Generator[Finding, None, tuple[Route, ...]]:
    """Returns the routes of `notify:`."""
    try:
        rules = RulesFile(path, lambda route: open_receiver(route.url, route.secret)).rules
    except PodcourierError as error:
        yield Finding("rules", "failed", str(error))
        return ()
    counts = f"expect: {len(rules.expect)}, ignore: {len(rules.ignore)}, closed: {len(rules.closed)}"
    yield Finding("rules", "ok", f"{path} is valid; {counts}.")
    try:
        with closing(read_store(db)) as database, database.reading() as connection:
            sites = connection.scalars(select(views.nodes.c.labels)).all()
    except PodcourierError:  # The check of the database says why.
        return rules.notify
    for selector in rules.selectors():
        if not any(map(selector.matches, sites)):
            cure = "Correct it, or label the sites with `podcourier label`."
            yield Finding("rules", "warning", f"The selector {selector.text[:200]!r} matches no site. {cure}")
    return rules.notify
