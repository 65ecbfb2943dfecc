"""Reports as they are on the wire, and not as `decode` gives them."""

import msgpack

from podcourier_schemas import encode
from podcourier_schemas.codec import _inflate, encoding_of


def _unpacked(payload):
    return msgpack.unpackb(_inflate(payload))


def is_by_pod(payload):
    return encoding_of(payload) == "packed" and "by_pod" in _unpacked(payload)


def as_an_older_cloud_reads_it(payload):
    """For a packed report."""
    return encode({key: value for key, value in _unpacked(payload).items() if key not in ("by_pod", "logs")})
