"""A POST in the form of Standard Webhooks."""

import json
from datetime import UTC, datetime

import standardwebhooks

from podcourier.cloud.notify.message import Attempt, Message
from podcourier.cloud.notify.receivers.http import Endpoint
from podcourier.cloud.notify.text import title_of


class Webhook:
    repeat_s: float | None = None

    def __init__(self, url: str, secret: str | None, mark: str) -> None:
        self.name = f"webhook {mark}"
        self.endpoint = Endpoint(url)
        self._signer = standardwebhooks.Webhook(secret) if secret else None

    def send(self, message: Message) -> Attempt:
        data = {"title": title_of(message), "incidents": message.incidents}
        body = json.dumps({"type": "incidents", "timestamp": message.timestamp, "data": data}).encode()
        # A verifier refuses a signature that is five minutes old, so each attempt has its own.
        now = datetime.now(UTC)
        headers = {"webhook-id": message.id, "webhook-timestamp": str(int(now.timestamp()))}
        if self._signer:
            headers["webhook-signature"] = self._signer.sign(message.id, now, body)
        return self.endpoint.request("POST", body, headers)
