"""The feed: the store's pods, workloads, nodes and incidents, as retained JSON on the broker."""

from podcourier.cloud.feed.publisher import Feed

__all__ = ["Feed"]
