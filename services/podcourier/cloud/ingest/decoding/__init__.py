"""From a site's message to valid, flat values, before any transaction begins. No I/O."""

from podcourier.cloud.ingest.decoding.message import DecodedMessage
from podcourier.cloud.ingest.decoding.record import DecodedRecord
from podcourier.cloud.ingest.decoding.rejects import Reject, reject, reject_for_error

__all__ = ["DecodedMessage", "DecodedRecord", "Reject", "reject", "reject_for_error"]
