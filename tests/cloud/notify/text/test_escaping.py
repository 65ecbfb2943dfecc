import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from podcourier.cloud.notify.text import drafts
from podcourier.cloud.notify.text.escaping import escaped, one_line
from tests.support.samples.messages import NOW, incident, message

PIECES = [*"<>*_~`[]()!#@&;:|\\/.-+= \n\r\t\0\u202e", "a", "1", "http", "www", "com", "#64", "amp", "    "]
MARKDOWN = MarkdownIt("commonmark").enable(["strikethrough", "table"])
markup = st.lists(st.sampled_from(PIECES), min_size=1, max_size=12).map("".join)


@settings(max_examples=100)
@given(markup, markup, markup)
def test_a_markdown_parser_finds_only_the_text_that_was_written(name, cause, log):
    hostile = incident(workload=name, cause=cause, log=log, labels={"region": cause})
    text = next(drafts(message(hostile), NOW))
    for line in filter(None, [text.title, *text.lines]):
        block, inline, _ = MARKDOWN.parse(line)
        assert block.type == "paragraph_open"
        assert [(each.type, each.content) for each in inline.children] == [("text", line)]


@pytest.mark.parametrize(
    "line",
    [
        "dial tcp 10.0.0.5:5432: connect: connection refused",
        "open /data/till.db: no such file [errno 2] (store.go:41:7)",
        "cannot pull ghcr.io/acme/till@sha256:9f86d0 from shop-17.example.com",
        "getty@tty1: sshd[812]: [INFO][main] java.lang.NullPointerException at main.open(0x0)",
        "SELECT * FROM sales -> std::vector::at => 2 > 1",
        'KeyError: "DB_HOST" & 100% of 1.5 GB, größe=語',
    ],
)
def test_an_ordinary_line_is_unchanged(line):
    assert escaped(one_line(line, 200)) == line


@pytest.mark.parametrize("mention", ["@ops", "(@ops)", "x.@ops", "é@ops", "a@everyone", "a@Here", "<@U1>"])
def test_a_mention_is_split_wherever_a_service_would_find_it(mention):
    assert "@\u200b" in escaped(mention)


def test_colours_and_control_characters_are_dropped_and_a_long_line_is_cut():
    assert one_line("\x1b[1;31mpanic\x1b[0m\u202e\0:\r\nno\ud83d paper", 14) == "panic:  no pa…"
