"""Delays between retries."""

import random


def backoff(failures: int, first: float, cap: float, rng: random.Random | None = None) -> float:
    """Double from `first` up to `cap`. Jitter keeps a fleet's sites from all retrying at once."""
    ceiling = min(cap, first * 2.0 ** min(max(failures - 1, 0), 32))
    return (rng or random).uniform(ceiling / 2, ceiling)
