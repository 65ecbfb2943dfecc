"""The MQTT topics."""

from dataclasses import dataclass

DEFAULT_PREFIX = "podcourier"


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

    def pod(self, node: str, namespace: str, name: str) -> str:
        return f"{self.root}/pods/{node}/{namespace}/{name}"

    def node(self, node: str) -> str:
        return f"{self.root}/nodes/{node}"

    def levels(self, topic: str) -> list[str]:
        """The levels after the root, such as ["up", "shop-1"]. Empty for a topic outside the root."""
        tail = topic.removeprefix(f"{self.root}/")
        return [] if tail == topic else tail.split("/")
