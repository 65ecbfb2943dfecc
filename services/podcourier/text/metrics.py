"""Writes Prometheus metrics for the edge and the cloud. There is no registry: each scrape writes its own.

prometheus_client checks every name again for each sample, which takes seconds for a large fleet. So it writes only
the process's own metrics.
"""

from collections.abc import Iterable, Mapping
from typing import TypeVar

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.utils import floatToGoString

from podcourier import __version__

_LabelValues = TypeVar("_LabelValues", bound=tuple[str, ...])

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_PROCESS = ProcessCollector(namespace="podcourier", registry=None)


def _escaped(label_value: str) -> str:
    return label_value.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")


def metric(name: str, meaning: str, value: float | None) -> str:
    return labelled(name, meaning, "", {(): value})


def labelled(name: str, meaning: str, labels: str, values: Mapping[_LabelValues, float | None]) -> str:
    """A name that ends in `_total` is a counter. A sample whose value is None is left out."""
    name, kind = f"podcourier_{name}", "counter" if name.endswith("_total") else "gauge"
    pairs = ",".join(sorted(f'{label}="{{{index}}}"' for index, label in enumerate(labels.split())))
    series = name + ("{{" + pairs + "}}" if pairs else "")
    return f"# HELP {name} {meaning}\n# TYPE {name} {kind}\n" + "".join(
        f"{series.format(*map(_escaped, label_values))} {floatToGoString(value)}\n"  # type: ignore[no-untyped-call]
        for label_values, value in values.items()
        if value is not None
    )


def process_metrics() -> list[str]:
    return [
        labelled("build_info", "The release.", "version", {(__version__,): 1}),
        generate_latest(_PROCESS).decode(),
    ]


def exposition(metrics: Iterable[str]) -> bytes:
    return "".join(metrics).encode()
