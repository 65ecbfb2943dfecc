"""This process of the cloud. It answers while the store does not."""

from datetime import datetime

from pydantic import BaseModel, Field

from podcourier.cloud.web.endpoints.base import Parameters


class Cloud(BaseModel):
    version: str
    now: datetime
    current: bool = Field(description="Whether it hears the sites, and can read and write the store.")
    problems: dict[str, str] = Field(description="By part, such as `broker` or `store`: why that part fails.")
    warnings: dict[str, str] = Field(
        description="By part: what still works, and will fail unless someone acts."
    )
    certificates: dict[str, datetime] = Field(description="When each ends: `broker`, `cloud` and `CA`.")


class GetCloud(Parameters):
    """This process's version, clock and problems."""

    answer = Cloud
