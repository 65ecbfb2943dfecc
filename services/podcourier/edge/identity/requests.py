"""Asks the signer for a certificate, over a short connection that has no will and that the cloud never sees.

The uplink is left alone, since some brokers close a connection whose publish their ACL denies. The exception is a
certificate that has expired while the uplink stayed open: the broker accepts no second connection with it.
"""

import asyncio
import os
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import aiomqtt

from podcourier.edge.identity.folder import IdentityFolder
from podcourier.edge.identity.invited import Invited
from podcourier.edge.identity.login import Login
from podcourier.edge.identity.signing_process import Call, signing_process
from podcourier.errors import PodcourierError
from podcourier.link.async_client import client_id, connect_async
from podcourier.link.broker import Broker
from podcourier.link.credentials import BadCredentials, first_certificate, read_text
from podcourier.link.failures import LinkDown, explain
from podcourier.link.identity.invitation import Invitation
from podcourier.link.identity.messages import Answer, Refusal
from podcourier.link.tls.alerts import EXPIRED, REVOKED
from podcourier.text.terminal import printable
from podcourier_schemas.limits import KIB

_ANSWER_BYTES = 8 * KIB
_WAITING_ANSWERS = 10


class NoAnswer(PodcourierError):
    def __init__(self, broker: Broker, topic: str) -> None:
        super().__init__(
            f"No signer answers on {topic} at {broker}. Start `podcourier signer`, and check that the "
            "broker has reloaded the ACL that `podcourier invite` or `enroll` wrote."
        )


class Refused(PodcourierError):
    def __init__(self, refusal: Refusal) -> None:
        super().__init__(f"The signer refuses: {printable(refusal.message)}")
        self.refusal = refusal


class Channel:
    """A connection, and the messages on it that may be the signer's."""

    def __init__(self, client: aiomqtt.Client) -> None:
        self.client = client
        self._payloads: asyncio.Queue[bytes] = asyncio.Queue(_WAITING_ANSWERS)

    def deliver(self, payload: bytes) -> None:
        if len(payload) <= _ANSWER_BYTES and not self._payloads.full():
            self._payloads.put_nowait(payload)

    async def receive(self) -> bytes:
        """Waits until the task that reads the connection calls `deliver`."""
        return await self._payloads.get()


class _OwnChannel(Channel):
    """A connection that no other task reads."""

    async def receive(self) -> bytes:
        while self._payloads.empty():
            self.deliver((await anext(self.client.messages)).payload)
        return await super().receive()


async def _exchange(
    channel: Channel,
    broker: Broker,
    topic: str,
    request: str,
    read: Callable[[str], Awaitable[str | None]],
    patience: float,
) -> str:
    """Return the certificate, in PEM. What `read` cannot verify is ignored."""
    await channel.client.publish(topic, request.encode())
    with suppress(TimeoutError):
        async with asyncio.timeout(patience) as waiting:
            while True:
                payload, deadline = await channel.receive(), waiting.when()
                waiting.reschedule(None)  # An answer that came in time counts, however slow this machine is.
                if verified := await read(payload.decode(errors="replace")):
                    answer = Answer.model_validate_json(verified)
                    if answer.refusal:
                        raise Refused(answer.refusal)
                    return answer.certificate or ""
                waiting.reschedule(deadline)
    raise NoAnswer(broker, topic)


async def _stored_key(call: Call, folder: IdentityFolder, path: Path) -> str:
    """The key in that file. If it holds none, a new one, which is on the disk before anything is signed with it."""
    stored = read_text(path, "key") if os.path.exists(path) else ""
    if (key := str(await call("usable_key", stored))) != stored:
        folder.write(path, key)
    return key


@asynccontextmanager
async def _connect_invited(broker: Broker, session: str, file: Path | None) -> AsyncIterator[aiomqtt.Client]:
    try:
        async with connect_async(broker, "box", session=session) as client:
            yield client
    except LinkDown as error:
        if fault := {REVOKED: "was revoked", EXPIRED: "has expired"}.get(broker.tls_alerts.last or ""):
            raise BadCredentials(
                f"The broker says that the invitation {file} {fault}. "
                "Replace it with a new one from `podcourier invite`."
            ) from error
        raise


async def ask_to_join(
    site: Invited,
    invitation: Invitation,
    name: str,
    folder: IdentityFolder,
    patience: float,
    probe: bool = False,
) -> str:
    """Return the certificate. The key is the one in `folder`, so to ask again uses up nothing."""
    broker, session = site.invitation_broker(invitation, folder), secrets.token_hex(16)
    own_id = client_id("box", session)
    async with _connect_invited(broker, session, site.invitation_file) as client, signing_process() as call:

        async def ask(key_file: Path) -> str:
            key = await _stored_key(call, folder, key_file)
            request = await call("join_request", invitation.model_dump_json(), name, key, own_id, probe)

            def read(payload: str) -> Awaitable[str | None]:
                return call("read_answer", payload, request, invitation.ca, name, key)

            return await _exchange(_OwnChannel(client), broker, broker.topics.join, request, read, patience)

        await client.subscribe(broker.topics.joined(own_id))
        try:
            return await ask(folder.next_key if os.path.exists(folder.next_key) else folder.key)
        except Refused as error:
            if error.refusal.cause != "key-revoked" or invitation.site != name:
                raise
        folder.remove(folder.next_key)
        return await ask(folder.next_key)


async def ask_to_renew(
    login: Login, ca_file: Path | None, patience: float, uplink: Channel | None = None
) -> str:
    """Return a certificate for the same key. `ca_file` has the fleet's CA, which verifies the answer."""
    broker, node = login.broker, login.node
    assert broker.cert_file
    if ca_file is None:
        raise PodcourierError("The signer's answer cannot be verified. Give --ca-file the fleet's ca.crt.")
    ca, key = read_text(ca_file, "CA file"), read_text(broker.key_file or broker.cert_file, "key")
    # The file may hold the key too, which must not be sent.
    certificate = first_certificate(read_text(broker.cert_file, "certificate"))

    async def ask(channel: Channel) -> str:
        async with signing_process() as call:
            if not await call("has_issuer", ca, certificate):
                raise BadCredentials(
                    f"The signer's answer cannot be verified: {ca_file} lacks the CA of this site's certificate. "
                    "Add the fleet's ca.crt to that file."
                )
            await channel.client.subscribe(broker.topics.renewed(node))
            request = await call("renew_request", certificate, key)

            def read(payload: str) -> Awaitable[str | None]:
                return call("read_answer", payload, request, ca, node, key)

            return await _exchange(channel, broker, broker.topics.renew(node), request, read, patience)

    if uplink is None:
        async with connect_async(broker, "renewal") as client:
            return await ask(_OwnChannel(client))
    try:
        return await ask(uplink)
    except aiomqtt.MqttError as error:
        raise explain(broker, error) from error
