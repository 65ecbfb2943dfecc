"""One module for each kind of receiver. A URL is a secret: no error, log line or name here holds any part of one."""

import hashlib
import re

from podcourier.cloud.notify.message import Receiver
from podcourier.cloud.notify.receivers.alertmanager import Alertmanager
from podcourier.cloud.notify.receivers.webhook import Webhook
from podcourier.errors import MissingExtra, UsageError


def open_receiver(url: str, secret: str | None = None) -> Receiver:
    """Checks the URL, and sends nothing. Only a webhook uses `secret`."""
    found = re.fullmatch(r"([A-Za-z][A-Za-z0-9+.-]*)://(.*)", url)
    if not found or not url.isprintable():
        raise UsageError(
            "A receiver's URL must be one line that starts like https://…, alertmanager+https://… or slack://…"
        )
    scheme, mark = found[1].lower(), hashlib.sha256(url.encode()).hexdigest()[:6]
    if scheme in ("http", "https"):
        return Webhook(url, secret, mark)
    if scheme.startswith("alertmanager"):
        return Alertmanager(url.partition("+")[2] if "+" in scheme else url, mark)
    try:
        from podcourier.cloud.notify.receivers.apprise_service import AppriseService
    except ModuleNotFoundError as error:
        raise MissingExtra("notify", "A receiver that is neither a webhook nor Alertmanager") from error
    return AppriseService(url, mark)
