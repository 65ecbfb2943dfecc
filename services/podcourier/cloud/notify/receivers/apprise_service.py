"""Slack, Teams, mail, ntfy and the other services of Apprise, which is the extra `notify`."""

import html
import logging
from concurrent.futures import Future, wait
from datetime import UTC, datetime

from apprise import Apprise, AppriseAsset, NotifyBase, NotifyFormat, NotifyType

from podcourier.cloud.notify.message import Attempt, Message
from podcourier.cloud.notify.receivers.apprise_answers import observed
from podcourier.cloud.notify.receivers.http import DEADLINE_S
from podcourier.cloud.notify.text import Text, drafts
from podcourier.cloud.notify.text.escaping import escaped_for_telegram
from podcourier.errors import UsageError
from podcourier.tasks import DaemonThreads

# Slack cuts a block at 3,000 characters, and ntfy makes a file of 4,096 bytes. Apprise allows both more.
_MOST_BYTES = 2900
_TITLE_MARKUP_BYTES = 20

# These log URLs and tokens, some of them as errors.
for _library in ("apprise", "urllib3", "requests_oauthlib", "oauthlib"):
    logging.getLogger(_library).setLevel(logging.CRITICAL + 1)


def _body(text: Text, form: NotifyFormat) -> str:
    """Apprise's own conversions would break the link in Markdown, and keep lines from wrapping in HTML."""
    if not text.lines and not text.link:
        return "…"  # Apprise sends nothing without a body.
    if form == NotifyFormat.MARKDOWN:  # Teams starts a new line only for a new paragraph.
        link = [f"[Open the dashboard]({text.link})"] if text.link else []
        return "\n\n".join([*filter(None, text.lines), *link])
    if form == NotifyFormat.HTML:
        link = ["", f'<a href="{html.escape(text.link)}">Open the dashboard</a>'] if text.link else []
        return "<br>".join([*(html.escape(line, quote=False) for line in text.lines), *link])
    return "\n".join([*text.lines, *(["", text.link] if text.link else [])]).strip()


def _tone(message: Message) -> NotifyType:
    if message.occasion == "test":
        return NotifyType.INFO
    if not all(each["ended_at"] for each in message.incidents):
        return NotifyType.FAILURE
    was_unseen = any(each["offline"] or each.get("crashes") for each in message.incidents)
    return NotifyType.WARNING if was_unseen else NotifyType.SUCCESS


class AppriseService:
    repeat_s: float | None = None

    def __init__(self, url: str, mark: str) -> None:
        asset = AppriseAsset(
            app_id="podcourier",
            app_desc="podcourier",
            image_url_mask="",
            image_url_logo="",
            http_redirects=False,
        )
        service = Apprise.instantiate(url, asset=asset)
        if service is None:
            raise UsageError(
                "Apprise cannot use this URL: it has no such service, or a part of the URL is missing or wrong. "
                "`apprise --details` lists the forms, and `apprise --dry-run -vv -b test URL` says what is wrong."
            )
        self.service: NotifyBase = service
        self.name = f"{service.service_name} {mark}"
        self.deadline_s = 2 * DEADLINE_S  # Some services take several requests.
        if "rto=" not in url:  # Its 4 s would send a slow service the same message again and again.
            service.socket_read_timeout = DEADLINE_S
        if "cto=" not in url:  # SMTP uses this one for every reply.
            service.socket_connect_timeout = DEADLINE_S
        self._overdue: tuple[str, Future[Attempt]] | None = None  # A message's id, and its send.

    def send(self, message: Message) -> Attempt:
        """A send that passes its deadline cannot be stopped. The next attempt waits for it, and does not repeat it."""
        if self._overdue:
            overdue_id, sending = self._overdue
            attempt = self._outcome(overdue_id, sending)
            if self._overdue or (overdue_id == message.id and attempt.outcome == "delivered"):
                return attempt
        return self._outcome(message.id, DaemonThreads().submit(self._send, message))

    def _outcome(self, message_id: str, sending: Future[Attempt]) -> Attempt:
        self._overdue = None if wait([sending], self.deadline_s).done else (message_id, sending)
        if self._overdue:
            return Attempt("failed", "It did not answer in time.")
        if error := sending.exception():  # Apprise lets through whatever a service's module raises.
            return Attempt("failed", f"Sending it failed with {type(error).__name__}.")
        return sending.result()

    def _send(self, message: Message) -> Attempt:
        form = self.service.resolve_format(NotifyFormat.TEXT)
        title, body = self._fitting(message, form)
        with observed() as failures:
            if self.service.notify(body=body, title=title, notify_type=_tone(message), body_format=form):
                return Attempt("delivered")
        unknown = Attempt(
            "failed", "It cannot be reached, or did not take the message. Check its host, port and TLS."
        )
        return next(
            (each for each in failures if each.outcome == "failed"), failures[-1] if failures else unknown
        )

    def _fitting(self, message: Message, form: NotifyFormat) -> tuple[str, str]:
        """The title and body of the fullest draft that is within the service's size."""
        room = min(self.service.body_maxlen, _MOST_BYTES) - _TITLE_MARKUP_BYTES
        for text in drafts(message, datetime.now(UTC)):
            if self.service.service_name == "Telegram":
                title, *lines = map(escaped_for_telegram, [text.title, *text.lines])
                text = Text(title, lines, text.link)
            body = _body(text, form)
            if len((text.title + self.service.dialect_convert(body, form)).encode()) <= room:
                break
        return text.title[: self.service.title_maxlen or None], body
