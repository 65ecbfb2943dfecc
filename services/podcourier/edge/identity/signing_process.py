"""Makes keys, and signs and verifies messages, in a short-lived child process.

A process cannot unload `cryptography`, which would stay in the agent's memory for the years between two renewals.
Each call is one line of JSON to the child, and one back. The child writes no file, and ends with its input.
"""

import asyncio
import json
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from podcourier.errors import PodcourierError

Call = Callable[..., Awaitable[Any]]


@asynccontextmanager
async def signing_process() -> AsyncIterator[Call]:
    """Yields a function that takes the name of one of `_serve`'s functions, and its arguments."""
    failure = "The process that signs requests {}. Check this machine's memory, and its limit of processes."
    pipe = asyncio.subprocess.PIPE
    try:
        # In its own session, it is spared the Ctrl-C that the agent handles.
        child = await asyncio.create_subprocess_exec(
            sys.executable, "-P", "-m", __name__, stdin=pipe, stdout=pipe, start_new_session=True
        )
    except OSError as error:
        raise PodcourierError(failure.format(f"cannot start ({error.strerror})")) from error

    async def call(*name_and_arguments: object) -> Any:
        assert child.stdin and child.stdout
        child.stdin.write(json.dumps(name_and_arguments).encode() + b"\n")
        if not (line := await child.stdout.readline()).endswith(b"\n"):
            raise PodcourierError(failure.format("ended early"))
        result, error = json.loads(line)
        if error:
            raise PodcourierError(error)
        return result

    try:
        yield call
    finally:
        with suppress(ProcessLookupError):
            child.kill()
        await child.wait()


def _serve() -> None:
    import signal

    from podcourier.link.identity import signing
    from podcourier.link.identity.invitation import Invitation

    def usable_key(pem: str) -> str:
        """The same key, or a new one if `pem` holds none."""
        try:
            signing.load_private_key(pem)
        except signing.BadKey:
            return signing.private_pem(signing.new_key())
        return pem

    def join_request(invitation: str, *rest: Any) -> str:
        return signing.join_request(Invitation.model_validate_json(invitation), *rest).decode()

    def renew_request(certificate: str, key: str) -> str:
        return signing.renew_request(certificate, key).decode()

    def read_answer(payload: str, request: str, ca: str, name: str, key: str) -> str | None:
        answer = signing.read_answer(payload.encode(), request.encode(), ca, name, key)
        return answer.model_dump_json() if answer else None

    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # If the agent was killed, end with no traceback.
    functions: list[Callable[..., Any]] = [
        usable_key,
        join_request,
        renew_request,
        read_answer,
        signing.has_issuer,
    ]
    by_name = {function.__name__: function for function in functions}
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        try:
            reply = [by_name[name](*arguments), None]
        except signing.BadKey as error:
            reply = [None, str(error)]
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    _serve()
