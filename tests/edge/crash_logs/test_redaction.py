"""What is left of a container's output when it leaves the site."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from podcourier.edge.crash_logs.redaction import check_output_text, crash_log_text
from podcourier.edge.sources.output.reader import BYTES_READ, NoLog, Output, Tail
from podcourier_schemas.limits import CHECK_OUTPUT_LENGTH, LOG_BYTES, LOG_LINES
from tests.edge.sources.samples import CANARY
from tests.support.programs import podcourier

BEGIN, END = "-----BEGIN RSA PRIVATE KEY-----", "-----END RSA PRIVATE KEY-----"
KEY_LINE = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj\n"


def sent(printed, *patterns, timeout=60, **environment):
    tail = Tail()
    tail.add(1, printed.encode() if isinstance(printed, str) else printed)
    output = Output(tail.data, list((environment or {"DB_PASSWORD": CANARY}).items()))
    return crash_log_text(output, patterns, timeout)


@pytest.mark.parametrize(
    "name",
    [
        "DB_PASSWORD",
        "PGPASSWORD",
        "MYSQL_PWD",
        "apiKey",
        "AWS_SECRET_ACCESS_KEY",
        "GH_TOKEN",
        "REDIS_AUTH",
        "SENTRY_DSN",
        "db.pass",
    ],
)
def test_the_value_of_a_name_that_looks_secret_is_hidden(name):
    assert sent(f"using {CANARY}.", **{name: CANARY}) == "using [redacted]."


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, "/srv/till") for name in ("PATH", "PWD", "OLDPWD", "PASSWORD_FILE")),
        *((name, "oslo") for name in ("HOSTNAME", "KEYCLOAK_REALM", "AUTHOR", "SHIPPING")),
        *((name, "production") for name in ("PASSENGER_APP_ENV", "PROXY_BYPASS", "TOKENIZER", "KEYBOARD")),
        *((name, "8080") for name in ("AUTH_SERVICE_PORT", "AUTH_SERVICE_PORT_HTTP", "MAX_TOKENS")),
        ("AUTH_PORT_8080_TCP_ADDR", "10.43.0.7"),
        ("POSTGRES_HOST_AUTH_METHOD", "trust"),
        ("TLS_KEY", "/certs/tls.key"),
        ("DB_PASSWORD", "/run/secrets/db"),
        ("KEY", "1"),
        ("AUTH_ENABLED", "true"),
        ("TOKEN_TTL", "60"),
    ],
)
def test_other_values_stay(name, value):
    assert sent(f"using {value}", **{name: value}) == f"using {value}"


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        ("postgres://app:p@ss/word@db:5432/shop is down", "postgres://app:[redacted]@db:5432/shop is down"),
        ("redis://:hunter2@cache", "redis://:[redacted]@cache"),
        ("GET http://db:8080/mail/a@b.no", None),
        ("GET /login?user=a&password=hunter2&x=1", "GET /login?user=a&password=[redacted]&x=1"),
        ('{"authorization": "bearer a.b-c="}', '{"authorization": "bearer [redacted]"}'),
        ('{"db_password":"a\\"b","user":"a"}', '{"db_password":"[redacted]","user":"a"}'),
        ("Authorization: Basic YTpi", "Authorization: Basic [redacted]"),
        ("401: missing bearer token", None),
        ("got eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2ln", "got [redacted]"),
        (f"key\n{BEGIN}\n{KEY_LINE * 3}{END}\nbad key", "key\n[redacted]\nbad key"),
        (f"key\n{BEGIN}\n{KEY_LINE * 200}{END}\nbad key", "key\n[redacted]\nbad key"),
        (f"{BEGIN}\n{KEY_LINE * 2000}Zm8=\n{END}\nbad key", "[redacted]\nbad key"),
        (f"app: {KEY_LINE}app: Zm8=\napp: {END}\nbad key", "[redacted]\nbad key"),
        (f"{BEGIN}\n{KEY_LINE * 3}out of memory", "[redacted]\nout of memory"),
        (f'{{"key": "{BEGIN}\\nZm9v\\n{END}"}}', '{"key": "[redacted]"}'),
        ("can\x1b[1;31mary-4471\x1b[0m", "[redacted]"),
        ("killed while printing canary-4", "killed while printing [redacted]"),
        (
            b"a\x00\xff\x1b\x07\r\n\x1b]0;title\x07\xe2\x80\xaeb\t\xc3\xa6",
            "a\\x00\\xff\\x1b\\x07\n\\u202eb\tæ",
        ),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_what_is_sent(printed, expected):
    assert sent(printed) == (expected or printed)


def test_a_value_is_hidden_when_quoted_encoded_or_printed_line_by_line():
    printed = 'a%22b%20c a\\"b c YSJiIGM=\n> line one\n> line two\ns3cr/t'
    environment = {"TOKEN": 'a"b c', "KEY": "line one\nline two", "DB_URL": "mysql://a:s3cr%2Ft@db"}
    hidden = "[redacted] [redacted] [redacted]=\n> [redacted]\n> [redacted]\n[redacted]"
    assert sent(printed, **environment) == hidden


@pytest.mark.parametrize(
    ("value", "printed"),
    [
        ("/wJal/K7+MD", "/wJal/K7+MD"),
        ("wJal/K7+MD", r"wJal\/K7+MD"),
        ("wJal/K7+MD", "wJal/K7%2BMD"),
        ("wJal/K7+MD", "wJal%2fK7%2bMD"),
        ("p@ss!word", "p%40ss!word"),
        ("salt&pepper", r"salt\u0026pepper"),
        ("salt&pepper", "salt&amp;pepper"),
        ("blå\"bær'", "blå\\\"bær'"),
        ('say"when', r"say\\\"when"),
        ("it's-mine", r"it'\''s-mine"),
        ("ab\ncd\nef", "ab\r\ncd\r\nef"),
        ("a/b+c\n", "a%2Fb%2Bc"),
    ],
)
def test_a_value_is_hidden_however_a_language_escapes_it(value, printed):
    assert sent(f"using {printed}.", TOKEN=value) == "using [redacted]."


def test_a_value_that_is_cut_short_is_hidden_though_its_start_was_printed_before():
    assert sent("canary: canary-44", TOKEN=CANARY * 3) == "canary: [redacted]"


def test_a_long_value_that_the_start_of_the_buffer_splits_is_hidden():
    token = "-".join(map(str, range(1500)))
    assert set(sent(f"{token} " * 20, TOKEN=token).split()) == {"[redacted]"}


def test_no_cut_leaves_a_part_of_a_secret():
    for overhang in range(len(CANARY)):
        assert "1" not in sent(CANARY + "." * (LOG_BYTES - overhang))
        assert "1" not in sent(CANARY * 20_000 + "." * overhang)


@given(st.lists(st.integers(0, 30), max_size=5))
def test_a_secret_in_parts_is_hidden_though_the_other_stream_comes_between(cuts):
    tail, line, cuts = Tail(), f"with {CANARY} it fails\n".encode(), [0, *sorted(cuts), None]
    for start, end in pairwise(cuts):
        tail.add("stdout", line[start:end])
        tail.add("stderr", b"other\n")
    assert "with [redacted] it fails" in sent(tail.data).split("\n")


@given(st.binary(), st.integers(1, 300))
def test_any_output_becomes_printable_text_within_the_limits(data, repeats):
    text = sent(data * repeats)
    assert text.replace("\n", "").replace("\t", "").isprintable()
    assert len(text.encode()) <= LOG_BYTES and text.count("\n") < LOG_LINES


def test_a_long_line_is_not_dropped_for_a_short_one_after_it():
    assert sent("x" * 9000 + " the cause\nexit status 1").endswith("xx the cause\nexit status 1")


def test_a_line_of_100_mb_takes_little_memory():
    tail = Tail()
    for _ in range(1600):
        tail.add(1, b"x" * BYTES_READ)
    assert len(tail.data) == BYTES_READ


def test_patterns_hide_what_they_match_even_where_another_rule_overlaps():
    assert (
        sent(f"card 1234\nid={CANARY}-x7\n", r"^card \d+$", r"id=canary\S+", "z*") == "[redacted]\n[redacted]"
    )


def test_a_pattern_that_never_ends_withholds_the_log():
    with pytest.raises(NoLog, match="pattern took too long"):
        sent("a" * 100, "(a+)+b", timeout=0.2)


def test_a_pattern_that_is_not_one_is_refused_with_the_cause(tmp_path):
    done = podcourier("edge", "--crash-logs", "--redact", "card=(", "--state-dir", tmp_path, check=False)
    assert done.returncode == 2 and "'--redact'" in done.stderr and "missing )" in done.stderr


def test_a_checks_output_is_the_end_of_it_on_one_line():
    output = Output(f"{'0 ' * 500}\ncurl: (7) {CANARY}\n".encode(), [("TOKEN", CANARY)])
    text = check_output_text(output, (), 60)
    assert text.endswith("0 curl: (7) [redacted]") and len(text) == CHECK_OUTPUT_LENGTH
