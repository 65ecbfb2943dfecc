"""Builds Prometheus metrics for the edge and the cloud. There is no registry: each scrape builds its own."""

from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import Any

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from podcourier import __version__

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_PROCESS = ProcessCollector(namespace="podcourier", registry=None)


def metric(name: str, meaning: str, value: float | None) -> Metric:
    return labelled(name, meaning, "", {(): value})


def labelled(name: str, meaning: str, labels: str, values: Mapping[tuple[str, ...], float | None]) -> Metric:
    """A name that ends in `_total` is a counter. A sample whose value is None is left out."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"podcourier_{name}", meaning, labels=labels.split())
    for label_values, value in values.items():
        if value is not None:
            family.add_metric(label_values, value)
    return family


def process_metrics() -> list[Metric]:
    return [labelled("build_info", "The release.", "version", {(__version__,): 1}), *_PROCESS.collect()]


def exposition(metrics: Iterable[Metric]) -> bytes:
    collector: Any = SimpleNamespace(collect=lambda: metrics)
    return generate_latest(collector)
