"""The requests to join and to renew, and the signer's answer.

The signer cannot see which certificate a client logged in with, so each message proves its own origin. It travels
as JSON in an `Envelope`, whose signatures are over the exact text of its body:

| body           | is signed with                                    |
|----------------|---------------------------------------------------|
| `JoinRequest`  | the invitation's key, and then the box's new key  |
| `RenewRequest` | the key of the certificate in it                  |
| `Answer`       | the CA's key. It names its request by a hash      |

A request holds no time, and may be sent again as it is.
"""

import hashlib
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from podcourier_schemas.limits import KIB

REQUEST_BYTES = 8 * KIB
InvitationId = Annotated[str, Field(pattern=r"^[0-9a-f]{12}$")]

Cause = Literal[
    "bad-request",
    "bad-key",
    "bad-name",
    "invitation-unknown",
    "invitation-expired",
    "invitation-used-up",
    "invitation-revoked",
    "wrong-site",
    "name-taken",
    "name-forgotten",
    "name-reserved",
    "key-in-use",
    "key-revoked",
    "not-due",
    "ca-ends",
    "probe",
]


class Envelope(BaseModel, frozen=True, defer_build=True):
    body: str
    signatures: list[str] = Field(max_length=2)  # ECDSA with SHA-256, as DER in base64.


class JoinRequest(BaseModel, frozen=True, defer_build=True):
    invitation: InvitationId
    name: str
    public_key: str  # PEM.
    # The broker lets a box read only the answers to its own client id, which must therefore be hard to guess.
    client_id: str = Field(pattern=r"^[A-Za-z0-9_-]{1,100}$")
    # A probe changes nothing. Its answer is the real refusal, or else one of cause "probe".
    probe: bool | None = None


class RenewRequest(BaseModel, frozen=True, defer_build=True):
    """The renewed certificate is for the same key."""

    certificate: str  # PEM.
    nonce: str = ""  # Keeps an earlier refusal from passing for the answer to this request.


class Refusal(BaseModel, frozen=True, defer_build=True):
    cause: str  # A `Cause`, or one that a later release has added.
    message: str  # The cause and its cure, for a person.
    retry_after_s: float | None = None  # With "not-due".


class Answer(BaseModel, frozen=True, defer_build=True):
    """It has either a certificate or a refusal."""

    request: str  # See `request_hash`.
    certificate: str | None = None  # PEM.
    refusal: Refusal | None = None


def request_hash(payload: bytes) -> str:
    return hashlib.sha256(payload).hexdigest()
