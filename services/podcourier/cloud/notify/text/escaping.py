"""Keeps a site's text from becoming a mention, markup or a link.

Each service has its own markup, and some read Markdown even in what Apprise sends as plain text. No escape works in
all of them. So a character that is markup by itself becomes one that looks like it, and a sequence that is markup is
split by a zero-width space. Letters, digits and most paths stay as they are.
"""

import re

_SPLIT = "\u200b"
_LOOKALIKES = str.maketrans("<>*~`", "\u2039\u203a\u2217\u223c\u02cb")
_EMPHASIS = re.compile(r"(?<![^\W_])_|_(?![^\W_])")  # One underscore inside a word is not markup.
_NOT_A_DOMAIN = "conf|db|go|js|json|log|sock|toml|txt|yaml|yml"
_SPLIT_AFTER = re.compile(
    rf"""
      @                                                # a mention, or a mail address
    | \#(?=[^\W\d]) | ^\#                              # a channel, a hashtag or a heading
    | ^(?=[-+]\s|\d+[.)]\s)                            # an item of a list
    | \](?=[(\[:])                                     # a link in Markdown
    | :(?=//) | \b(?:mailto|sms|tel|xmpp):             # a URL
    | (?<=\S)\.(?=[^\W\d_]{{2}})(?!(?:{_NOT_A_DOMAIN})\b)  # a domain
    | \bwww\.
    | &(?=\#?\w+;)                                     # an entity, such as &#64; for @
    | \\(?=[^\w\s])                                    # an escape, or a Windows share
    | (?<!\w):(?=[a-z][\w+-]*:)                        # an emoji
    | \|(?=\|) | \{{(?=\{{)                            # a spoiler, or a template
    """,
    re.VERBOSE | re.IGNORECASE,
)
_TELEGRAM_LINKS = re.compile(r"\b\d{1,3}\.(?=\d{1,3}\.\d{1,3}\.\d)|(?<![\w/\u200b])/(?=\w+(?![\w/]))")
_TERMINAL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


def one_line(text: str, most: int) -> str:
    """With no colours or control characters, and cut to `most` characters."""
    if not text.isprintable():
        text = "".join(filter(str.isprintable, re.sub(r"\s", " ", _TERMINAL_CODES.sub("", text))))
    line = text.rstrip()
    return line if len(line) <= most else line[: most - 1] + "…"


def escaped(line: str) -> str:
    plain = _EMPHASIS.sub("\u02cd", line.strip().translate(_LOOKALIKES))
    return _SPLIT_AFTER.sub(rf"\g<0>{_SPLIT}", plain)


def escaped_for_telegram(line: str) -> str:
    """Only Telegram makes links of IP addresses and /commands. Elsewhere they stay whole, to be copied."""
    return _TELEGRAM_LINKS.sub(rf"\g<0>{_SPLIT}", line)
