"""The file that `podcourier invite` writes, and `podcourier edge --invitation` reads."""

from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, BaseModel, Field, ValidationError
from pydantic_core import ErrorDetails

from podcourier.link.credentials import BadCredentials, read_text
from podcourier.link.identity.messages import InvitationId

FILE_NAME = "invitation.json"
_PEM = r"^(-----BEGIN [A-Z ]+-----[\sA-Za-z0-9+/=]+-----END [A-Z ]+-----\s*)+$"


class Invitation(BaseModel, frozen=True, defer_build=True):
    """Its uses, labels and end count as the ledger has them, so editing the file gains nothing."""

    format: Literal[1] = 1
    id: InvitationId
    broker: str
    topic_prefix: str = Field(pattern=r"^[A-Za-z0-9_./-]+$")
    ends: AwareDatetime
    site: str | None = None  # With --replace, the only name that it admits.
    ca: str = Field(pattern=_PEM)
    certificate: str = Field(pattern=_PEM)
    key: str = Field(pattern=_PEM, repr=False)


def damaged(path: Path, cause: str) -> BadCredentials:
    return BadCredentials(
        f"The invitation {path} is damaged: {cause}. Copy the file that `podcourier invite` printed."
    )


def _cause(fault: ErrorDetails) -> str:
    """It quotes no value, since any may be the private key."""
    if fault["type"] == "json_invalid":
        return f"it is not JSON ({fault['ctx']['error']})" if fault["input"].strip() else "it is empty"
    if not fault["loc"]:
        return "it is not a JSON object"
    key = fault["loc"][0]
    return f'it has no "{key}"' if fault["type"] == "missing" else f'its "{key}" is not valid'


def read_invitation(path: Path) -> Invitation:
    try:
        return Invitation.model_validate_json(read_text(path, "invitation"))
    except ValidationError as error:
        fault = error.errors()[0]
        if fault["loc"] == ("format",) and isinstance(fault["input"], int):
            raise BadCredentials(
                f"The invitation {path} is from a newer podcourier. Upgrade podcourier."
            ) from None
        raise damaged(path, _cause(fault)) from None
