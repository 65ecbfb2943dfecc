"""Keeps a site's text from becoming a mention or markup.

Each service has its own markup, and some read Markdown even in what Apprise sends as plain text. No escape works in
all of them. So a character that is markup by itself becomes one that looks like it, and a sequence that is markup is
split by a zero-width space. All else stays as it is, so that names, hosts, images and paths can be searched for and
copied.
"""

import re

_SPLIT = "\u200b"
_LOOKALIKES = {"<": "\u2039", ">": "\u203a", "*": "\u2217", "~": "\u223c", "`": "\u02cb", "_": "\u02cd"}
_REPLACED = re.compile(
    r"""
      [<~`]
    | ^>                          # a quotation
    | (?<!\s)\* | \*(?!\s)        # emphasis, unless it stands between spaces
    | (?<![^\W_])_ | _(?![^\W_])  # emphasis, unless it is inside a word
    """,
    re.VERBOSE,
)
_SPLIT_AFTER = re.compile(
    r"""
      (?<![a-z0-9])@(?!\s) | @(?=all|channel|everyone|here|room)  # a mention, but not getty@tty1
    | \#(?=[^\W\d]) | ^\#                  # a channel, a hashtag or a heading
    | ^(?=[-+]\s|\d+[.)]\s)                # an item of a list
    | \](?=\() | ^(?=\[)                   # a link in Markdown, or the definition of one
    | :(?=//) | \b(?:mailto|sms|tel|xmpp): | \bwww\.  # a URL
    | &(?=\#?\w+;)                         # an entity, such as &#64; for @
    | \\(?=[^\w\s])                        # an escape, or a Windows share
    | (?<![\w:]):(?=[a-z][\w+-]*:)         # an emoji
    | \|(?=\|) | \{(?=\{)                  # a spoiler, or a template
    """,
    re.VERBOSE | re.IGNORECASE,
)
_TELEGRAM_COMMAND = re.compile(r"(?<![\w/\u200b])/(?=\w+(?![\w/]))")
_TERMINAL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


def one_line(text: str, most: int) -> str:
    """With no colours or control characters, and cut to `most` characters."""
    if not text.isprintable():
        text = "".join(filter(str.isprintable, re.sub(r"\s", " ", _TERMINAL_CODES.sub("", text))))
    line = text.rstrip()
    return line if len(line) <= most else line[: most - 1] + "…"


def escaped(line: str) -> str:
    plain = _REPLACED.sub(lambda found: _LOOKALIKES[found[0]], line.strip())
    before, bracket, after = plain.partition(_LOOKALIKES["<"])  # A pair of brackets should look like one.
    paired = before + bracket + after.replace(">", _LOOKALIKES[">"])
    return _SPLIT_AFTER.sub(rf"\g<0>{_SPLIT}", paired)


def escaped_for_telegram(line: str) -> str:
    """A tap on a /command sends it to the chat's bots."""
    return _TELEGRAM_COMMAND.sub(rf"\g<0>{_SPLIT}", line)
