"""`notify:` in the rules file."""

import os

import pytest

from podcourier.cloud.assess.rules import RulesFile
from podcourier.cloud.notify.receivers import open_receiver
from podcourier.errors import UsageError
from tests.support.samples.messages import incident

RULES = """
notify:
  - {url_file: north.url, nodes: "region=north"}
  - {url: "https://pager.example/hook", secret_file: hook.secret, kinds: [cloud, node-offline]}
  - {url: "https://west.example/hook", nodes: "region=west", kinds: [cloud, crash-loop]}
"""


@pytest.fixture
def load(tmp_path):
    (tmp_path / "north.url").write_text("# The north's channel\r\n https://north.example/a \r\n", "utf-16")
    (tmp_path / "hook.secret").write_text("whsec_c2VjcmV0\n")

    def load(text=RULES):
        (tmp_path / "rules.yaml").write_text(text)
        return RulesFile(tmp_path / "rules.yaml", lambda route: open_receiver(route.url, route.secret))

    return load


def test_files_are_found_beside_the_rules_and_routes_choose_by_label_and_kind(load):
    north, pager, west = routes = load().rules.notify
    assert (north.url, north.secret, pager.secret) == ("https://north.example/a", None, "whsec_c2VjcmV0")
    assert "example" not in repr(routes) and "whsec" not in repr(routes)

    def takers(incident):
        return [route for route in routes if route.takes(incident)]

    assert takers(incident("crash-loop")) == [north]
    assert takers(incident("node-offline")) == [north, pager]
    assert takers(incident("crash-loop", labels={"region": "west"})) == [west]
    assert takers(incident("cloud")) == [pager, west]


def test_a_new_url_is_taken_up_and_a_bad_or_missing_one_leaves_the_last(load, tmp_path):
    file, path = load(), tmp_path / "north.url"

    def url_after(change, now):
        change()
        file.poll(now)
        file.poll(now + 2)
        return file.rules.notify[0].url, file.problem is not None

    assert url_after(lambda: path.write_text("https://b.example"), 0) == ("https://b.example", False)
    assert url_after(lambda: path.write_text("https://"), 10) == ("https://b.example", True)
    assert url_after(path.unlink, 20) == ("https://b.example", True)
    assert "line 3" in file.problem and "north.url" in file.problem
    assert url_after(lambda: path.write_text("https://c.example"), 30) == ("https://c.example", False)


def test_a_pipe_is_refused_and_not_waited_for(load, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(UsageError, match="not a regular file"):
        load("notify: [{url_file: pipe}]")


@pytest.mark.parametrize(
    "text",
    [
        "\nnotify: https://pager.example/S3CRET",
        "notify:\n  - https://pager.example/S3CRET",
        "notify:\n  - {url:https://pager.example/S3CRET}",
        "notify:\n  - {url: mailto://pager.example/a,S3CRET}",
        "notify:\n  - {url: pager.example/S3CRET}",
        "notify:\n  - {url: 'https://pager.example:S3CRET'}",
        "notify:\n  - {url: [https://pager.example/S3CRET]}",
        "notify:\n  - {url_file: 'https://pager.example/S3CRET'}",
        f"notify:\n  - {{url_file: 'https://pager.example/S3CRET{'a' * 300}'}}",
        "notify:\n  - {url: 'https://pager.example', secret: S3CRET}",
        "notify:\n  - {url: 'https://pager.example', secret_file: whsec_S3CRET}",
        f"notify:\n  - {{url: 'https://pager.example', secret_file: S3CRET{'a' * 37}=}}",
        "expect:\n  - https://pager.example/S3CRET",
        "notify:\nhttps://pager.example/S3CRET: a",
    ],
    ids=lambda text: str(len(text)),
)
def test_an_error_has_the_line_and_no_secret(text, load):
    with pytest.raises(UsageError, match="line 2") as refusal:
        load(text)
    assert "S3CRET" not in str(refusal.value)
