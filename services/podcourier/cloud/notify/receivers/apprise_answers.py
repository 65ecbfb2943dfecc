"""What a service answered Apprise.

Apprise says only whether a send worked, and reads an answer of any size. The outbox must tell "try again" from
"never", and needs Retry-After. So the two calls through which Apprise's HTTP and SMTP pass are wrapped. Outside
`observed()` they do just what they did.
"""

import smtplib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from requests import RequestException, Response
from requests.adapters import HTTPAdapter

from podcourier.cloud.notify.message import Attempt
from podcourier.cloud.notify.receivers.http import attempt_of_error, attempt_of_status
from podcourier_schemas.limits import MIB

_MOST_BYTES = 1 * MIB
_SMTP_CURES = {530: "Give a user and password, with mailtos://…", 535: "Check the user and password."}
_failures: ContextVar[list[Attempt] | None] = ContextVar("failures", default=None)
_send, _getreply = HTTPAdapter.send, smtplib.SMTP.getreply


def _first_bytes(answer: Response, *arguments: Any, **options: Any) -> Iterator[bytes]:
    size = 0
    for chunk in Response.iter_content(answer, *arguments, **options):
        yield chunk
        if (size := size + len(chunk)) >= _MOST_BYTES:
            answer.close()
            return


def _observed_send(adapter: HTTPAdapter, *arguments: Any, **options: Any) -> Response:
    if (failures := _failures.get()) is None:
        return _send(adapter, *arguments, **options)
    try:
        answer = _send(adapter, *arguments, **options)
    except RequestException as error:
        failures.append(attempt_of_error(error))
        raise
    if answer.status_code >= 300:
        failures.append(attempt_of_status(answer.status_code, answer.headers.get("Retry-After", "")))
    answer.iter_content = partial(_first_bytes, answer)  # type: ignore[method-assign]
    return answer


def _observed_getreply(client: smtplib.SMTP) -> tuple[int, bytes]:
    code, words = _getreply(client)
    # 500 and 502 answer a command that the server lacks, after which smtplib tries an older one.
    if (failures := _failures.get()) is not None and code >= 400 and code not in (500, 502):
        problem = f"It answered SMTP {code}. {_SMTP_CURES.get(code, '')}".strip()
        failures.append(Attempt("refused" if code >= 500 else "failed", problem))
    return code, words


HTTPAdapter.send = _observed_send  # type: ignore[method-assign, assignment]
smtplib.SMTP.getreply = _observed_getreply  # type: ignore[method-assign, assignment]


@contextmanager
def observed() -> Iterator[list[Attempt]]:
    """Collects each failure of this thread's requests."""
    failures: list[Attempt] = []
    token = _failures.set(failures)
    try:
        yield failures
    finally:
        _failures.reset(token)
