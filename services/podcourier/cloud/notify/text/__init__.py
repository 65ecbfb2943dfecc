"""The words of a message, for a person on a phone. There is no I/O here."""

from podcourier.cloud.notify.text.composing import Text, drafts, title_of
from podcourier.cloud.notify.text.crashes import with_crashes

__all__ = ["Text", "drafts", "title_of", "with_crashes"]
