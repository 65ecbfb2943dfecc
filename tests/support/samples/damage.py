"""Wrong values, in each place of a JSON value."""

_WRONG = [None, True, -1, 2**70, 1.5, "", [], [None], [[]], {}, {"a": {}}]
_WRONG += ["\0/\ud800", "0001-01-01T00:00:00+09:00"]


def places(value):
    """Each parent and key at any depth."""
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from places(value[key])


def with_one_wrong_value(sample):
    """Yields the sample itself, changed in each place to each wrong value in turn."""
    for parent, key in places(sample):
        right = parent[key]
        for parent[key] in _WRONG:
            yield sample
        parent[key] = right
