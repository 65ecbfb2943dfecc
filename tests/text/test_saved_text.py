"""Text reads the same in every encoding that the manual lists, however short it is."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from podcourier.text.saved_text import decode_saved

UNICODE = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]


@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0\ufeff")))
@example("P~N8n9")  # Its bytes are also three Chinese characters in UTF-16.
@example('<?xml version="1.0" encoding="koi8-r"?>é')
def test_valid_utf8_is_never_taken_for_another_encoding(text):
    assert decode_saved(text.encode()) == text


@pytest.mark.parametrize("text", ["[]", "pw", "message: café “€” 日本\r\n"])
@pytest.mark.parametrize("bom", ["", "\ufeff"], ids=["plain", "bom"])
@pytest.mark.parametrize("encoding", UNICODE)
def test_unicode_reads_with_or_without_a_bom(encoding, bom, text):
    assert decode_saved((bom + text).encode(encoding)) == text


@pytest.mark.parametrize("text", ["é", "Größe", "message: café “€”\r\n"])
def test_windows_1252_reads(text):
    assert decode_saved(text.encode("cp1252")) == text


def test_an_empty_file_logs_nothing(caplog):
    assert (decode_saved(b""), caplog.text) == ("", "")


def test_the_detector_that_apprise_installs_guesses_nothing():
    """It would take these bytes for Chinese."""
    assert decode_saved(b":a\xe2\x80\x9d\x81") == ":a\xe2\x80\x9d\x81"
