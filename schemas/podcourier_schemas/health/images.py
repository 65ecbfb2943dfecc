"""Compares images by what they mean: `redis` is `docker.io/library/redis:latest`, and a digest is one build."""

import re
from functools import lru_cache
from typing import NamedTuple

from podcourier_schemas.kubernetes import Json
from podcourier_schemas.restart_policy import is_sidecar

_HUB = "docker.io"
_HUB_NAMES = (_HUB, "index.docker.io", "registry-1.docker.io", "registry.hub.docker.com")
_BARE_DIGEST = re.compile("(?:sha256:)?([0-9a-f]{64})")
_EMPTY: Json = {}


class Image(NamedTuple):
    """A reference in full. A bare id has only a digest, and one that names a digest may lack a tag."""

    repository: str
    tag: str
    digest: str

    def __str__(self) -> str:
        named = f"{self.repository}:{self.tag}" if self.tag else self.repository
        return "@".join(filter(None, (named, self.digest)))


@lru_cache(maxsize=1024)
def parse_image(text: str) -> Image:
    """Also reads an `imageID`, which may start with a scheme such as docker-pullable://."""
    text = text.strip().rpartition("://")[2]
    if bare := _BARE_DIGEST.fullmatch(text.lower()):
        return Image("", "", f"sha256:{bare[1]}")
    name, _, digest = text.partition("@")
    path, _, tag = name.rpartition(":") if ":" in name.rpartition("/")[2] else (name, "", "")
    if not path:
        return Image("", "", digest.lower())
    registry, slash, rest = path.lower().partition("/")
    if not slash or not ("." in registry or ":" in registry or registry == "localhost"):
        registry, rest = _HUB, path.lower()
    if registry in _HUB_NAMES:
        registry, rest = _HUB, rest if "/" in rest else f"library/{rest}"
    return Image(f"{registry}/{rest}", tag or ("" if digest else "latest"), digest.lower())


class ContainerImage(NamedTuple):
    """What one container runs, or waits to run."""

    container: str
    image: str
    image_id: str = ""

    @property
    def repository(self) -> str:
        return parse_image(self.image).repository or parse_image(self.image_id).repository

    @property
    def digests(self) -> set[str]:
        return {parse_image(self.image).digest, parse_image(self.image_id).digest} - {""}

    def runs(self, wanted: str) -> bool:
        """If `wanted` names a digest, that alone decides."""
        image = parse_image(wanted)
        return image.digest in self.digests if image.digest else image[:2] == parse_image(self.image)[:2]


def _image(container: Json, declared: list[Json], spec_decides: bool) -> str:
    """The status says what runs, while the spec may be ahead of it. But the status may give only an id."""
    reported: str = container.get("image") or ""
    if spec_decides or not reported or reported.startswith("sha256:"):
        for each in declared:
            if each.get("name") == container.get("name"):
                return each.get("image") or reported
    return reported


def _long_running(status: Json, pod: Json) -> tuple[list[Json], list[Json], bool]:
    """The statuses and specs of the app containers and the sidecars, and whether the specs name the images.

    With no statuses, the specs stand in. A kubelet never changes a static pod's spec, which is therefore
    surer than its status: containerd names a build that has several tags by the first.
    """
    spec = pod.get("spec") or _EMPTY
    declared = spec.get("containers") or []
    containers = status.get("containerStatuses") or declared
    if (inits := spec.get("initContainers")) and (sidecars := list(filter(is_sidecar, inits))):
        names = {each.get("name") for each in sidecars}
        declared = declared + sidecars
        containers = containers + [
            each for each in status.get("initContainerStatuses") or () if each.get("name") in names
        ]
    owners = (pod.get("metadata") or _EMPTY).get("ownerReferences")
    return containers, declared, bool(owners and owners[0].get("kind") == "Node" and spec.get("nodeName"))


def container_images(status: Json, pod: Json | None) -> list[ContainerImage]:
    containers, declared, is_static = _long_running(status, pod or _EMPTY)
    return [
        ContainerImage(each.get("name") or "", image, str(each.get("imageID") or ""))
        for each in containers
        if (image := _image(each, declared, is_static))
    ]


def running_images(status: Json, pod: Json | None) -> tuple[str, ...]:
    """Each once, as its source spells it."""
    containers, declared, is_static = _long_running(status, pod or _EMPTY)
    return tuple({image: None for each in containers if (image := _image(each, declared, is_static))})
