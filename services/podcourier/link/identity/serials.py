"""A certificate's time of issue, which is kept in its serial number.

Every certificate is valid from 1970, for machines with no hardware clock, so its dates do not tell how old it is.
The serial number is a marker, the second of issue, and 96 random bits. It can be read without cryptography.
"""

import secrets

_MARKER = 0x7063
_RANDOM_BITS = 96
_TIME_BITS = 40


def new_serial(now: float) -> int:
    return (_MARKER << _TIME_BITS | max(0, int(now))) << _RANDOM_BITS | secrets.randbits(_RANDOM_BITS)


def issued_at(serial: int) -> float | None:
    """In Unix seconds, by the issuer's clock. None for a certificate of release 0.1.0, or of another CA."""
    marker, seconds = divmod(serial >> _RANDOM_BITS, 1 << _TIME_BITS)
    return float(seconds) if marker == _MARKER else None
