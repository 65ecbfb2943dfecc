from hypothesis import given
from hypothesis import strategies as st

from podcourier_schemas.crash_logs import last_lines, no_log, why_missing
from podcourier_schemas.limits import LOG_BYTES, LOG_LINES

_PIECES = st.tuples(
    st.sampled_from(["\n", "a", "é", "🙂", "line\n"]), st.sampled_from([1, 79, 80, 1024, 4096])
)


@given(st.lists(_PIECES, max_size=4).map(lambda pieces: "".join(text * times for text, times in pieces)))
def test_the_last_lines_are_within_the_limits_and_a_second_cut_changes_nothing(text):
    kept = last_lines(text)
    assert text.endswith(kept) and last_lines(kept) == kept
    assert len(kept.encode()) <= LOG_BYTES and len(kept.splitlines()) <= LOG_LINES
    if len(text.encode()) <= LOG_BYTES and len(text.splitlines()) <= LOG_LINES:
        assert kept == text


def test_a_line_is_cut_only_if_the_lines_after_it_fill_at_most_half():
    assert last_lines("aaaa\nbbbb\ncc", 7) == "bbbb\ncc"
    assert last_lines("aaaa\nbbbb\ncc", 10) == "bbbb\ncc"
    assert last_lines("aaaa\nbbbb\ncc", 6) == "bbb\ncc"
    assert last_lines("aaaa\n123456789\n", 4) == "789\n"


def test_a_note_is_told_from_lines():
    assert why_missing(no_log("it is gone (removed)")) == "it is gone (removed)"
    assert why_missing("(no log: first)\n(second)") is None
