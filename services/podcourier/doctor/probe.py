"""Checks the login, the ACL and a round trip, with a probe report that the cloud answers but does not store."""

import asyncio
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import aiomqtt
from pydantic import ValidationError

from podcourier.doctor.findings import Finding
from podcourier.errors import PodcourierError
from podcourier.link.async_client import AsyncClient, connect_async
from podcourier.link.broker import Broker
from podcourier.link.certificate_info import CertificateInfo
from podcourier_schemas import Ack, DecodeError, decode, encode
from podcourier_schemas.names import is_node_name

_NOBODY_SUBSCRIBED = "No matching subscribers"
_ALLOWED = ("Success", _NOBODY_SUBSCRIBED)


def _random_name() -> str:
    return f"doctor-{secrets.token_hex(6)}"


@dataclass(frozen=True)
class BrokerProbe:
    """The caller of a `check_as_` method stops iterating at the first finding that failed."""

    broker: Broker
    timeout: float
    conn: str = field(default_factory=_random_name)

    @property
    def _report(self) -> bytes:
        return encode({"stream": self.conn, "after": 1, "conn": self.conn, "n": 1, "probe": True}, "json")

    def check_as_site(self, node: str | None) -> Iterator[Finding]:
        """`node` defaults to the name in the client certificate, or else to a random name."""
        own_name = (certificate := CertificateInfo.read(self.broker.cert_file)) and certificate.name
        node = node or (own_name if own_name and is_node_name(own_name) else self.conn)
        yield asyncio.run(self._check_login())
        up = self.broker.topics.up(node)
        puback = asyncio.run(self._publish_result(up))
        if puback is None:
            yield Finding("acl", "ok", "The broker does not say what it allows; the round trip tests it.")
        elif puback not in _ALLOWED:
            advice = "Check that --node and --topic-prefix match this site's identity, and the broker's ACL."
            yield Finding("acl", "failed", f"The broker denies writing {up} ({puback.lower()}). {advice}")
        elif asyncio.run(self._publish_result(self.broker.topics.up(_random_name()))) in _ALLOWED:
            advice = "Give the broker an ACL, such as the one that `podcourier enroll` writes."
            yield Finding("acl", "warning", f"This login can report as any node. {advice}")
        else:
            yield Finding("acl", "ok", f"This login can write {up}, and not another node's topic.")
        if puback == _NOBODY_SUBSCRIBED:
            advice = "Start `podcourier cloud` on this broker, with the same --topic-prefix."
            yield Finding("round trip", "failed", f"No cloud is subscribed to {up}. {advice}")
        else:
            yield asyncio.run(self._check_round_trip(node))

    def check_as_cloud(self, in_group: bool) -> Iterator[Finding]:
        yield asyncio.run(self._check_login())
        yield asyncio.run(self._check_cloud_acl(in_group))
        yield asyncio.run(self._check_round_trip(self.conn))

    async def _check_login(self) -> Finding:
        try:
            async with connect_async(self.broker, "doctor"):
                return Finding("login", "ok", "The broker accepts this client.")
        except PodcourierError as error:
            return Finding("login", "failed", str(error))

    async def _publish_result(self, topic: str) -> str | None:
        """The PUBACK's reason for a probe on `topic`. None if the broker lacks MQTT 5, which added reasons."""
        with suppress(PodcourierError, TimeoutError):
            async with (
                asyncio.timeout(self.timeout),
                connect_async(self.broker, "doctor", protocol=aiomqtt.ProtocolVersion.V5) as client,
            ):
                await client.publish(topic, self._report, qos=1)
                return str(client.last_puback)
        return None

    async def _check_cloud_acl(self, in_group: bool) -> Finding:
        """Publish to each kind of topic, for a node that does not exist, and check that each message arrives."""
        topics, node = self.broker.topics, self.conn
        needed = {topics.up(node): self._report, topics.down(node): b""}
        missing = needed | {topics.node(node): b"", topics.pod(node, "default", "probe"): b""}
        # Use a separate share group, so that no message is diverted from the running cloud.
        share = f"$share/{node}/" if in_group else ""
        try:
            async with connect_async(self.broker, "doctor") as client:
                for topic, payload in missing.items():
                    await client.subscribe(f"{share}{topic}" if topic == topics.up(node) else topic)
                    await client.publish(topic, payload)
                with suppress(TimeoutError):
                    async with asyncio.timeout(self.timeout):
                        while missing:
                            missing.pop((await anext(client.messages)).topic.value, None)
        except PodcourierError as error:
            return Finding("acl", "failed", str(error))
        if not missing:
            return Finding("acl", "ok", f"This login can read and write {topics.root}/#.")
        kinds = ", ".join(f"{topics.root}/{topics.levels(topic)[0]}/#" for topic in missing)
        detail = f"This login cannot both write and read {kinds}. Use the cloud's identity, or fix the ACL"
        if in_group and topics.up(node) in missing:
            detail += "; --group also needs a broker with shared subscriptions"
        return Finding("acl", "failed" if missing.keys() & needed.keys() else "warning", f"{detail}.")

    async def _check_round_trip(self, node: str) -> Finding:
        up, down = self.broker.topics.up(node), self.broker.topics.down(node)
        try:
            async with connect_async(self.broker, "doctor") as client:
                await client.subscribe(down)
                sent_at = time.monotonic()
                await client.publish(up, self._report)
                ack = await asyncio.wait_for(self._wait_for_ack(client), self.timeout)
                took = time.monotonic() - sent_at
        except PodcourierError as error:
            return Finding("round trip", "failed", str(error))
        except TimeoutError:
            detail = (
                f"No answer in {self.timeout:g} s. Check that `podcourier cloud` runs with the same --topic-prefix "
                f"and reaches its database, and that the ACL lets this login write {up} and read {down}."
            )
            return Finding("round trip", "failed", detail)
        if ack.error:
            return Finding("round trip", "failed", f"The cloud answers: {ack.error}")
        return Finding("round trip", "ok", f"The cloud answered in {took * 1000:.0f} ms.")

    async def _wait_for_ack(self, client: AsyncClient) -> Ack:
        """Skips the acks for this site's running agent, which arrive on the same topic."""
        while True:
            with suppress(DecodeError, ValidationError):
                ack = Ack.model_validate(decode((await anext(client.messages)).payload))
                if ack.conn == self.conn:
                    return ack
