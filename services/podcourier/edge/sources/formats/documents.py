"""Finds the pods in a file, or in the reply of an http(s):// source."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from podcourier.edge.pods.seen_pod import SeenPod, seen_pod
from podcourier.edge.sources.formats.docker_inspect import Inspection, parse_inspection
from podcourier.edge.sources.formats.docker_pods import pod_of
from podcourier.edge.sources.formats.json_reader import is_json, json_objects
from podcourier.edge.sources.formats.parsed_object import ParsedObject
from podcourier.edge.sources.source import SOURCE_OBJECTS, TOO_MANY_PODS, Reading, SourceError, field
from podcourier.text.saved_text import decode_saved
from podcourier_schemas.kubernetes import Json
from podcourier_schemas.limits import PODS_PER_NODE
from podcourier_schemas.records import BadRecord

_SAVE_IT = "Save the output of `kubectl get pods -o json` or `docker inspect`"
_USE_CRI = "Read the runtime itself, with the `cri` source"
_NOT_A_POD = f"it is not a Pod, a list of pods or a container. {_SAVE_IT}"
_FROM_CRICTL = f"it is crictl's output, which lacks most of a status. {_USE_CRI}"
_NO_PODS = "A site with no pods is an empty list, []"
_COMMON_MISTAKES = {
    r"(?:NAMESPACE\s+)?NAME\s+READY\s+STATUS\b": f"starts kubectl's table, which lacks most of a status. {_SAVE_IT}",
    r"CONTAINER ID\s+IMAGE\b": f"starts the table of `docker ps`, which lacks most of a status. {_SAVE_IT}",
    r"(?:POD ID|CONTAINER\s+IMAGE)\s+CREATED\b": f"starts crictl's table. {_USE_CRI}",
    r"Name: +\S+\s+Namespace: ": f"starts the output of `kubectl describe`, which is for people. {_SAVE_IT}",
    r"(?:\$|PS [^\n>]{0,200}>) *(?:sudo )?(?:kubectl|docker|podman) ": "is a shell's prompt. Delete that line",
    r"(?i:<!doctype html|<html)": "starts a web page, not a list of pods. Check the address",
}
_OPENING_FENCE = re.compile(r"(\s*+)```\w*")  # Text copied from Markdown may keep its code fence.
_KIND = re.compile("[a-z][a-z0-9-]*")
_MAX_PROBLEMS = 20


class OnlyOtherKinds(SourceError):
    """The file holds Kubernetes objects, but no Pod."""


def _is_from_crictl(value: Json) -> bool:
    """Whether it is an item of `crictl pods`, or the output of `crictl ps`, `inspect` or `inspectp`."""
    first = next(iter(field(value, "containers", list)), None)
    states = (field(each, "state", str) for each in (value, value.get("status"), first))
    return any(state.startswith(("SANDBOX_", "CONTAINER_")) for state in states)


def _parse(text: str) -> Iterator[ParsedObject]:
    text = text.removesuffix("\x1a")  # Windows' `copy a+b` ends a file with Ctrl-Z.
    if opening := _OPENING_FENCE.match(text):
        text = opening[1] + text[opening.end() :].rstrip().removesuffix("```")
    if is_json(text):
        return json_objects(text)
    for pattern, cause in _COMMON_MISTAKES.items():
        if found := re.search(f"^{pattern}", text, re.MULTILINE):
            line = text.count("\n", 0, found.start()) + 1
            raise SourceError(f"line {line} {cause}")
    from podcourier.edge.sources.formats.yaml_reader import yaml_objects

    return yaml_objects(text)


class _PodFinder:
    def __init__(self, keep_labels: Sequence[str]) -> None:
        self._keep_labels = keep_labels
        self.pods: dict[str, SeenPod] = {}
        self.problems: list[str] = []
        self.warnings: list[str] = []
        self.kubernetes_containers: dict[str, dict[str, Inspection]] = {}  # By their pod's UID, and their id.
        self.repeated: dict[str, SeenPod] = {}
        self.has_list = self.has_other_kinds = False
        # A list's items wait here until its `kind` is known, which may come after them.
        self._list_items: dict[str, SeenPod] = {}

    def add(self, parsed: ParsedObject) -> None:
        if parsed.value is None or (parsed.value == {} and parsed.in_list):
            return
        try:
            pod = self._pod_in(parsed.value, parsed.in_list)
        except BadRecord as error:
            if len(self.problems) < _MAX_PROBLEMS:
                self.problems.append(f"what starts at line {parsed.line} is left out: {error}")
            return
        if pod is None:
            return
        if pod.uid in self.pods or pod.uid in self._list_items:
            self.repeated[pod.uid] = pod
        (self._list_items if parsed.in_list else self.pods)[pod.uid] = pod
        if len(self._list_items) > PODS_PER_NODE or len(self.pods) > PODS_PER_NODE:
            raise SourceError(TOO_MANY_PODS)

    def _pod_in(self, value: Any, in_list: bool) -> SeenPod | None:
        if not isinstance(value, dict):
            raise BadRecord(_NOT_A_POD)
        kind = str(value.get("kind") or "").strip().lower()
        if "items" in value or kind in ("list", "podlist"):
            self._end_list(value, kind, in_list)
        elif not kind and _is_from_crictl(value):
            raise BadRecord(_FROM_CRICTL)
        elif kind == "pod" or (not kind and "metadata" in value):
            return seen_pod(value)
        elif not kind and "Id" in value:
            one = parse_inspection(value, "podman" if "OCIRuntime" in value else "docker", self._keep_labels)
            return None if value.get("IsInfra") else self._container_pod(one)
        elif kind == "status":
            raise BadRecord("it is an API server's error, not a list of pods")
        elif kind and (not _KIND.fullmatch(kind) or field(value, "status.containerStatuses", list)):
            raise BadRecord("its kind seems misspelt. A pod's is `Pod`")
        elif not kind or ("metadata" not in value and "apiVersion" not in value) or "pod".startswith(kind):
            raise BadRecord(_NOT_A_POD)
        else:
            self.has_other_kinds = True
        return None

    def _container_pod(self, one: Inspection) -> SeenPod | None:
        if one.warning and len(self.warnings) < _MAX_PROBLEMS:
            self.warnings.append(one.warning)
        if not one.kubernetes:
            return pod_of([one])
        self.kubernetes_containers.setdefault(one.kubernetes.uid, {})[one.id] = one
        if len(self.kubernetes_containers) > PODS_PER_NODE:
            raise SourceError(TOO_MANY_PODS)
        return None

    def _end_list(self, envelope: Json, kind: str, in_list: bool) -> None:
        if in_list:
            raise BadRecord("it is a list inside a list. Put its items in the outer one")
        items, self._list_items = self._list_items, {}
        if kind not in ("", "list", "podlist"):
            self.has_other_kinds = True
            return
        self.has_list = True
        self.pods |= items
        if len(self.pods) > PODS_PER_NODE:
            raise SourceError(TOO_MANY_PODS)
        if envelope.get("items") is not None:
            raise BadRecord("its `items` is not a list")
        if isinstance(metadata := envelope.get("metadata"), dict) and metadata.get("continue"):
            self.problems.append("it is only one page of a longer list. Ask for the list without a limit")


def read_pods(data: bytes, keep_labels: Sequence[str] = ()) -> Reading:
    """Raises SourceError if the data is malformed, or if no pod and no empty list is found in it."""
    finder = _PodFinder(keep_labels)
    for count, parsed in enumerate(_parse(decode_saved(data))):
        if count > SOURCE_OBJECTS:
            raise SourceError(f"it has more than the limit of {SOURCE_OBJECTS:,} objects. Keep only the pods")
        finder.add(parsed)
    for uid, containers in finder.kubernetes_containers.items():
        finder.pods.setdefault(uid, pod_of(list(containers.values())))
    if not finder.pods:
        if finder.problems:
            raise SourceError(finder.problems[0])
        if finder.has_other_kinds and not finder.has_list:
            raise OnlyOtherKinds(f"it holds other kinds of object, and no Pod. {_NO_PODS}")
        if not finder.has_list:
            raise SourceError(f"it is empty. {_NO_PODS}")
    warnings = (*finder.warnings, *map(repeat_warning, finder.repeated.values()))
    return Reading(finder.pods, tuple(finder.problems), warnings)


def repeat_warning(pod: SeenPod) -> str:
    return f"the UID {pod.uid} ({pod.namespace}/{pod.name}) appears more than once; the last one counts"
