"""The guides' examples are what podcourier sends and reads."""

import json

from podcourier.cloud.assess.rules import parse_rules
from podcourier.cloud.notify.receivers import open_receiver
from podcourier.cloud.notify.text import drafts
from tests.support.manual import DOCS, blocks
from tests.support.samples.messages import NOW, incident, message

PAGE = (DOCS / "guides/notifications.md").read_text()
ON_CALL = (DOCS / "guides/on-call.md").read_text()


def test_the_message_is_as_shown():
    log = "opening /data/till.db\npanic: database is locked"
    looping = incident("crash-loop", id=41, cause="container till exited with code 2 (Error)", log=log)
    text = next(drafts(message(looping), NOW))
    assert blocks(ON_CALL, "text") == ["\n".join([text.title, *text.lines, "", text.link, ""])]


def test_the_webhook_has_the_keys_that_are_shown():
    (shown,) = map(json.loads, blocks(PAGE, "json"))
    assert shown["data"]["incidents"][0].keys() == incident().keys()


def test_the_rules_are_valid(tmp_path):
    for name, text in {
        "north-slack.url": "slack://T000/B000/TOKEN",
        "pager.url": "https://a",
        "pager.secret": "abcd",
    }.items():
        (tmp_path / name).write_text(text)
    rules = parse_rules(*blocks(PAGE, "yaml"), locate=tmp_path.joinpath)
    assert [open_receiver(route.url, route.secret).name.split()[0] for route in rules.notify] == [
        "Slack",
        "webhook",
    ]
