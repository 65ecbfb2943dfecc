"""Checks the login, the ACL and a round trip, with a probe report that the cloud answers but does not store."""

import asyncio
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import aiomqtt
from pydantic import ValidationError

from podcourier.doctor.findings import Finding
from podcourier.edge.identity.login import RELOAD_AFTER_FORGET
from podcourier.edge.uplink.connection import keepalive_for
from podcourier.errors import PodcourierError
from podcourier.link.async_client import AsyncClient, connect_async
from podcourier.link.broker import Broker
from podcourier.link.tls.certificate_info import CertificateInfo
from podcourier_schemas import Ack, DecodeError, decode, encode
from podcourier_schemas.codec import Encoding
from podcourier_schemas.names import is_node_name

_NOBODY_SUBSCRIBED = "No matching subscribers"
_SHORT_KEEPALIVE_S = 10
_ALLOWED = ("Success", _NOBODY_SUBSCRIBED)


def _random_name() -> str:
    return f"doctor-{secrets.token_hex(6)}"


def _new_probe() -> dict[str, Any]:
    name = _random_name()
    return {"stream": name, "after": 1, "conn": name, "n": 1, "probe": True}


@dataclass(frozen=True)
class BrokerProbe:
    """The caller of a `check_as_` method stops iterating at the first finding that failed.

    Each probe has a name of its own, so that the cloud's late answer to one cannot pass a later check.
    """

    broker: Broker
    timeout: float
    encoding: Encoding = "json"

    def _new_report(self) -> bytes:
        return encode(_new_probe(), self.encoding)

    def check_as_site(self, node: str | None, heartbeat: float, max_report: int) -> Iterator[Finding]:
        """`node` defaults to the name in the client certificate, or else to a random name."""
        own_name = (certificate := CertificateInfo.read(self.broker.cert_file)) and certificate.name
        node = node or (own_name if own_name and is_node_name(own_name) else _random_name())
        up = self.broker.topics.up(node)
        yield asyncio.run(self._check_site_login(up, keepalive_for(heartbeat)))
        puback = asyncio.run(self._publish_result(up))
        if puback is None:
            yield Finding("acl", "ok", "The broker does not say what it allows; the round trip tests it.")
        elif puback not in _ALLOWED:
            advice = "Check that --node and --topic-prefix match this site's identity, and the broker's ACL."
            advice += f" {RELOAD_AFTER_FORGET}" if own_name == node else ""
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
            small = asyncio.run(self._check_round_trip(node, _new_probe(), self.encoding))
            yield (small.verdict == "ok" and asyncio.run(self._check_size(node, max_report))) or small

    def check_as_cloud(self, in_group: bool, feed: bool) -> Iterator[Finding]:
        yield asyncio.run(self._check_login())
        yield asyncio.run(self._check_cloud_acl(in_group))
        if feed and (finding := asyncio.run(self._check_retain())):
            yield finding
        yield asyncio.run(self._check_round_trip(_random_name(), _new_probe(), self.encoding))

    async def _check_site_login(self, up: str, keepalive: int) -> Finding:
        """Log in as the agent does. If that fails and a plainer login does not, name the setting at fault."""
        real = await self._check_login(keepalive=keepalive, will=aiomqtt.Will(up, self._new_report()))
        if (
            real.verdict == "ok"
            or (await self._check_login(keepalive=min(keepalive, _SHORT_KEEPALIVE_S))).verdict != "ok"
        ):
            return real
        if (await self._check_login(keepalive=keepalive)).verdict != "ok":
            detail = "The broker refuses the agent's keep-alive, which is twice --heartbeat. Give a shorter --heartbeat"
            return Finding(
                "login", "failed", f"{detail}, or raise the broker's limit (Mosquitto: max_keepalive)."
            )
        cure = "Check that it supports wills, and that --node and its ACL let this login write there."
        return Finding("login", "failed", f"The broker refuses the agent's will, on {up}. {cure}")

    async def _check_size(self, node: str, max_report: int) -> Finding | None:
        """A warning, if a report of the largest size gets no answer. The cloud ignores the padding."""
        probe = _new_probe() | {"padding": ""}
        probe["padding"] = "x" * (max_report - len(encode(probe, "json")))
        if not probe["padding"] or (await self._check_round_trip(node, probe, "json")).verdict == "ok":
            return None
        detail = (
            f"The cloud answers a small report, but not one of {max_report:,} bytes in {self.timeout:g} s. "
            "Set --max-report below the broker's limit on a message's size. On a slow link, raise --timeout."
        )
        return Finding("round trip", "warning", detail)

    async def _check_retain(self) -> Finding | None:
        """A warning, if the broker takes no retained message. An empty one is not kept."""
        with suppress(PodcourierError, TimeoutError):
            async with asyncio.timeout(self.timeout), connect_async(self.broker, "doctor") as client:
                await client.subscribe(echo := self.broker.topics.down(_random_name()))
                await client.publish(self.broker.topics.node(_random_name()), b"", retain=True)
                await client.publish(echo, b"")  # It returns only if the broker has kept the connection.
                await anext(client.messages)
                return None
        return Finding(
            "feed", "warning", "The broker takes no retained messages. Allow them, or give --no-feed."
        )

    async def _check_login(self, **settings: Any) -> Finding:
        try:
            async with connect_async(self.broker, "doctor", **settings):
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
                await client.publish(topic, self._new_report(), qos=1)
                return str(client.last_puback)
        return None

    async def _check_cloud_acl(self, in_group: bool) -> Finding:
        """Publish to each kind of topic, for a node that does not exist, and check that each message arrives."""
        topics, node = self.broker.topics, _random_name()
        needed = {topics.up(node): self._new_report(), topics.down(_random_name()): b""}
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

    async def _check_round_trip(self, node: str, probe: dict[str, Any], encoding: Encoding) -> Finding:
        up, down = self.broker.topics.up(node), self.broker.topics.down(node)
        try:
            async with connect_async(self.broker, "doctor") as client:
                await client.subscribe(down)
                sent_at = time.monotonic()
                async with asyncio.timeout(self.timeout):
                    await client.publish(up, encode(probe, encoding))
                    ack = await self._wait_for_ack(client, probe["conn"])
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

    async def _wait_for_ack(self, client: AsyncClient, conn: str) -> Ack:
        """Skips the acks for this site's running agent, which arrive on the same topic."""
        while True:
            with suppress(DecodeError, ValidationError):
                ack = Ack.model_validate(decode((await anext(client.messages)).payload))
                if ack.conn == conn:
                    return ack
