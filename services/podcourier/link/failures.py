"""Why a connection to the broker failed, in words that name the cure."""

from podcourier.errors import PodcourierError
from podcourier.link.broker import Broker


class LinkDown(PodcourierError):
    pass


def explain(broker: Broker, error: BaseException) -> LinkDown:
    return LinkDown(f"No link to the broker at {broker}: {error}. Check --broker, and that it runs.")
