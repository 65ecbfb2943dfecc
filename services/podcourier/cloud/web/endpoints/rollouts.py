"""Which images the workloads run."""

from pydantic import BaseModel, Field
from sqlalchemy import Connection

from podcourier.cloud.queries.fetching.paging import Page, Window
from podcourier.cloud.queries.pods import images
from podcourier.cloud.web.endpoints.base import Answer, Endpoint, ListOfWorkloads, NotFound, PageOf
from podcourier.cloud.web.endpoints.parameters import NodeSelector, Text, Texts
from podcourier_schemas.kubernetes import Json


class Build(BaseModel):
    image_id: str | None
    nodes: list[str]


class ImageAtNodes(BaseModel):
    image: str | None
    pods: int
    ready: int
    stale: int
    nodes: list[str]
    stale_nodes: list[str]
    several_builds: bool
    builds: list[Build]


class ContainerImages(BaseModel):
    namespace: str
    container: str
    kind: str
    repository: str | None
    rolling_out: bool
    images: list[ImageAtNodes]


class WorkloadImages(Answer):
    workload: str
    containers: list[ContainerImages]


class GetWorkload(Endpoint):
    """The containers of a workload's pods that have not finished, each with its images and where they run."""

    answer = WorkloadImages
    workload: Text
    namespace: Texts = ()
    node_selector: NodeSelector = ()

    def respond(self, connection: Connection) -> Json:
        if (containers := images.images_by_container(connection, self.to_filter())) is None:
            raise NotFound(f"No live pod belongs to the workload {self.workload}.")
        return {"workload": self.workload, "containers": containers}


class ImagePods(BaseModel):
    image: str
    image_id: str | None = Field(None, description="Only where its tag has several builds.")
    pods: int


class Rollout(BaseModel):
    workload: str
    namespace: str
    container: str
    kind: str
    images: list[ImagePods]


class ListRollouts(ListOfWorkloads):
    """A page of the workloads that run more than one image of a repository, with the pods on each."""

    answer = PageOf[Rollout]

    def page(self, connection: Connection, window: Window) -> Page:
        return images.page_of_rollouts(connection, self.to_filter(), window)
