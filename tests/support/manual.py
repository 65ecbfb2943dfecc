"""The code blocks of the manual, for the tests and the benchmarks that run them."""

import re
from typing import NamedTuple

from tests.support.programs import ROOT

DOCS = ROOT / "docs"
# The questions about one node, pod or workload.
INDEXED_QUESTIONS = (5, 6, 8)
_EXAMPLES = {
    "node": "'shop-17'",
    "pod": "'pos-0'",
    "workload": "'pos'",
    "old_image": "'%shop/pos:1'",
    "at": "'2026-03-01 14:30:00.000'",
}


class Question(NamedTuple):
    title: str
    sql: str


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)


def sections(page, level="##"):
    """The text under each heading of that level, by its title."""
    parts = re.split(rf"^{level} (.*)\n", (DOCS / page).read_text(), flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def query_in(text, is_sqlite):
    """Of a question's SQL blocks, the one for that database."""
    other_database = "-- Postgres" if is_sqlite else "-- SQLite"
    (sql,) = (query for query in blocks(text, "sql") if not query.startswith(other_database))
    # The page tells the reader to make this change.
    return sql if is_sqlite else re.sub(r"datetime\('now', '-(.*?)'\)", r"now() - interval '\1'", sql)


def ten_questions(is_sqlite, **values):
    """By number, from the SQL page. `values` replace its example node, pod, workload, old_image and at."""
    questions = {}
    for heading, text in sections("reference/sql.md", "###").items():
        number, _, title = heading.partition(". ")
        if number.isdigit():
            sql = query_in(text.partition("\n## ")[0], is_sqlite)
            for name, value in values.items():
                sql = sql.replace(_EXAMPLES[name], f"'{value}'")
            questions[int(number)] = Question(title, sql)
    return questions
