"""Checks the cloud's rules file, and that its selectors match sites."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from sqlalchemy import select

from podcourier.cloud.assess.rules import RulesFile
from podcourier.cloud.store.database import read_store
from podcourier.cloud.store.schema import views
from podcourier.doctor.findings import Finding
from podcourier.errors import PodcourierError


def check_rules(path: Path, db: str | None) -> Iterator[Finding]:
    try:
        rules = RulesFile(path).rules
    except PodcourierError as error:
        yield Finding("rules", "failed", str(error))
        return
    counts = f"expect: {len(rules.expect)}, ignore: {len(rules.ignore)}, closed: {len(rules.closed)}"
    yield Finding("rules", "ok", f"{path} is valid; {counts}.")
    try:
        with closing(read_store(db)) as database, database.reading() as connection:
            sites = connection.scalars(select(views.nodes.c.labels)).all()
    except PodcourierError:  # The check of the database says why.
        return
    for selector in rules.selectors():
        if not any(map(selector.matches, sites)):
            cure = "Correct it, or label the sites with `podcourier label`."
            yield Finding("rules", "warning", f"The selector {selector.text[:200]!r} matches no site. {cure}")
