"""With this folder on PYTHONPATH, merging has a bug. A pod whose message is "bug in one pod" raises while it
is merged, and one whose message is "bug in all pods" makes the whole merge raise."""

from podcourier.edge.pods import registry

_merged_record, _replace = registry.merged_record, registry.Registry.replace


def merged_record(*arguments):
    record = _merged_record(*arguments)
    if record["Status"].get("message") == "bug in one pod":
        raise KeyError("text from the pod")
    return record


def replace(self, source, pods):
    if any(pod.status.get("message") == "bug in all pods" for pod in pods.values()):
        raise KeyError("text from the pod")
    return _replace(self, source, pods)


registry.merged_record, registry.Registry.replace = merged_record, replace
