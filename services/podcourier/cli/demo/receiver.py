"""A webhook on loopback, to which the demo's cloud sends its notifications."""

import json
import os
from collections import deque
from datetime import UTC, datetime
from typing import Any
from urllib.request import getproxies_environment

from podcourier.cli.demo.loopback import LOOPBACK
from podcourier.cloud.notify.message import Message
from podcourier.cloud.notify.text import Text, drafts

_MESSAGES_KEPT = 100


class DemoReceiver:
    def __init__(self) -> None:
        self._bodies: deque[dict[str, Any]] = deque(maxlen=_MESSAGES_KEPT)
        # The notifier follows the proxy variables, and a proxy cannot reach this machine's loopback.
        if (exempt := getproxies_environment().get("no")) != "*":
            os.environ["no_proxy"] = ",".join(filter(None, [exempt, LOOPBACK]))

    def answer(self, _: str, body: bytes) -> bytes:
        self._bodies.append(json.loads(body))
        return b""

    def clear(self) -> None:
        self._bodies.clear()

    def about_outage(self, node: str, *, ended: bool) -> Text | None:
        """The message that told of the outage's start or end, in the words that a chat or a mail would get."""
        for body in self._bodies.copy():
            message = Message(
                "", body["timestamp"], body["data"]["incidents"], "return" if ended else "changes"
            )
            told = ((each["kind"], each["node"], bool(each["ended_at"])) for each in message.incidents)
            if ("node-offline", node, ended) in told:
                return next(drafts(message, datetime.now(UTC)))
        return None
