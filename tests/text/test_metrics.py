"""The text of /metrics."""

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from podcourier.text.metrics import exposition, labelled


def test_odd_labels_and_values_are_written_as_prometheus_client_writes_them():
    samples = {('a "b"\n\\n', "{0} {é}"): 1_800_000_000.5, ("", "x"): True, ("y", "z"): -0.25}
    registry = CollectorRegistry()
    gauge = Gauge("podcourier_odd", "Its meaning.", ["node", "kind"], registry=registry)
    for labels, value in samples.items():
        gauge.labels(*labels).set(value)

    ours = labelled("odd", "Its meaning.", "node kind", samples | {("no", "value"): None})
    assert exposition([ours]) == generate_latest(registry)
