"""The file that `podcourier invite` writes, and `podcourier edge --invitation` reads."""

from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from podcourier.link.credentials import BadCredentials, read_text
from podcourier.link.identity.messages import InvitationId

FILE_NAME = "invitation.json"


class Invitation(BaseModel, frozen=True):
    """Its uses, labels and end count as the ledger has them, so editing the file gains nothing."""

    format: Literal[1] = 1
    id: InvitationId
    broker: str
    topic_prefix: str = Field(pattern=r"^[A-Za-z0-9_./-]+$")
    ends: AwareDatetime
    site: str | None = None  # With --replace, the only name that it admits.
    ca: str  # This and the next two are PEM.
    certificate: str
    key: str = Field(repr=False)


def read_invitation(path: Path) -> Invitation:
    try:
        return Invitation.model_validate_json(read_text(path, "invitation"))
    except ValidationError as error:
        if any(fault["loc"] == ("format",) and isinstance(fault["input"], int) for fault in error.errors()):
            raise BadCredentials(
                f"The invitation {path} is from a newer podcourier. Upgrade podcourier."
            ) from None
        raise BadCredentials(
            f"{path} is not an invitation, or is damaged. Copy the file that `podcourier invite` printed."
        ) from None
