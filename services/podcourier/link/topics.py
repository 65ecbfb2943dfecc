"""The MQTT topics."""

import re
from dataclasses import dataclass
from functools import lru_cache

from podcourier_schemas.names import NAME_PATTERN

DEFAULT_PREFIX = "podcourier"
_LEVEL = re.compile(NAME_PATTERN)


@lru_cache(maxsize=4096)
def _level(text: str) -> str:
    """Percent-encode what one level of a topic may not hold, and % itself so that names stay distinct."""
    if "%" not in text and _LEVEL.fullmatch(text):
        return text
    return "".join(c if c != "%" and _LEVEL.fullmatch(c) else "%" + c.encode().hex("%").upper() for c in text)


@dataclass(frozen=True)
class Topics:
    prefix: str = DEFAULT_PREFIX

    @property
    def root(self) -> str:
        return f"{self.prefix}/v1"

    def up(self, node: str) -> str:
        return f"{self.root}/up/{node}"

    def down(self, node: str) -> str:
        return f"{self.root}/down/{node}"

    @property
    def join(self) -> str:
        """One topic for all boxes, so that an invitation's holder can leave only one retained message."""
        return f"{self.root}/identity/join"

    def joined(self, client_id: str) -> str:
        return f"{self.root}/identity/joined/{client_id}"

    def renew(self, node: str) -> str:
        return f"{self.root}/identity/renew/{node}"

    def renewed(self, node: str) -> str:
        return f"{self.root}/identity/renewed/{node}"

    @property
    def signer_probe(self) -> str:
        return f"{self.root}/identity/probe"

    def pod(self, node: str, namespace: str, name: str) -> str:
        return f"{self.root}/pods/{node}/{namespace}/{name}"

    def node(self, node: str) -> str:
        return f"{self.root}/nodes/{node}"

    def workload(self, node: str, namespace: str, workload: str) -> str:
        """A workload's name comes from a label or a rule, so unlike a pod's it may be any text."""
        return f"{self.root}/workloads/{node}/{_level(namespace)}/{_level(workload)}"

    def incident(self, incident_id: int | str) -> str:
        return f"{self.root}/incidents/{incident_id}"

    def is_incident(self, topic: str) -> bool:
        return topic.startswith(self.incident(""))

    def feed_filters(self, node: str) -> list[str]:
        """For all of a node's topics on the feed, or with "+" for every node's."""
        return [self.pod(node, "+", "+"), f"{self.root}/workloads/{node}/+/+", self.node(node)]

    def levels(self, topic: str) -> list[str]:
        """The levels after the root, such as ["up", "shop-1"]. Empty for a topic outside the root."""
        tail = topic.removeprefix(f"{self.root}/")
        return [] if tail == topic else tail.split("/")
