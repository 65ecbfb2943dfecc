"""The parts of a Pod that podcourier reads.

These only check types. A status is stored and forwarded unchanged, including fields not named here.
"""

from typing import Annotated, Any

from pydantic import ConfigDict, Field, with_config
from typing_extensions import TypedDict

Json = dict[str, Any]
Int32 = Annotated[int, Field(ge=-(2**31), lt=2**31)]
STATUS_LISTS = ("initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses")

_allow_extra = with_config(ConfigDict(extra="allow", strict=True))


@_allow_extra
class StateDetail(TypedDict, total=False):
    reason: str | None
    message: str | None
    exitCode: Int32 | None
    signal: Int32 | None
    startedAt: str | None
    finishedAt: str | None


@_allow_extra
class ContainerState(TypedDict, total=False):
    waiting: StateDetail | None
    running: StateDetail | None
    terminated: StateDetail | None


@_allow_extra
class ContainerStatus(TypedDict, total=False):
    name: str | None
    state: ContainerState | None
    lastState: ContainerState | None
    ready: bool | None
    started: bool | None
    restartCount: Int32 | None
    image: str | None
    imageID: str | None


@_allow_extra
class PodCondition(TypedDict, total=False):
    type: str | None
    status: str | None
    reason: str | None
    lastTransitionTime: str | None


@_allow_extra
class PodStatus(TypedDict, total=False):
    phase: str | None
    reason: str | None
    podIP: str | None
    hostIP: str | None
    conditions: list[PodCondition] | None
    initContainerStatuses: list[ContainerStatus] | None
    containerStatuses: list[ContainerStatus] | None
    ephemeralContainerStatuses: list[ContainerStatus] | None


@_allow_extra
class Owner(TypedDict, total=False):
    kind: str | None
    name: str | None


@_allow_extra
class Metadata(TypedDict, total=False):
    labels: dict[str, str] | None
    creationTimestamp: str | None
    deletionTimestamp: str | None
    ownerReferences: list[Owner] | None


@_allow_extra
class Container(TypedDict, total=False):
    name: str | None
    image: str | None
    restartPolicy: str | None


@_allow_extra
class ReadinessGate(TypedDict, total=False):
    conditionType: str | None


@_allow_extra
class Spec(TypedDict, total=False):
    nodeName: str | None
    restartPolicy: str | None
    readinessGates: list[ReadinessGate] | None
    initContainers: list[Container] | None
    containers: list[Container] | None
    ephemeralContainers: list[Container] | None


@_allow_extra
class TrimmedPod(TypedDict, total=False):
    metadata: Metadata | None
    spec: Spec | None
