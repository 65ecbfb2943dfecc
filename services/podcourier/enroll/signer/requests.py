"""Parses a request, has it decided, and signs the answer. No I/O."""

from datetime import datetime
from typing import NamedTuple

from pydantic import ValidationError

from podcourier.enroll.identities import MAX_COMMON_NAME
from podcourier.enroll.ledger import Refused
from podcourier.enroll.signer.decisions import Decisions, Grant
from podcourier.enroll.signer.inbox import Request
from podcourier.enroll.signer.refusals import refusal
from podcourier.link.identity import signing
from podcourier.link.identity.messages import (
    Answer,
    Envelope,
    JoinRequest,
    Refusal,
    RenewRequest,
    request_hash,
)
from podcourier.link.topics import Topics
from podcourier_schemas.names import is_node_name


class Reply(NamedTuple):
    topic: str
    payload: bytes
    name: str
    invitation: str | None
    outcome: Grant | Refusal
    is_new: bool  # Whether the ledger changed.


def reply_to(request: Request, decisions: Decisions, now: datetime) -> Reply | None:
    """None for what is no request. Save the ledger before a reply is sent."""
    authority = decisions.authority
    topics = Topics(authority.ledger.settings.topic_prefix)
    if request.site is not None and not is_node_name(request.site):
        return None
    try:
        envelope = Envelope.model_validate_json(request.payload)
        body = (JoinRequest if request.site is None else RenewRequest).model_validate_json(envelope.body)
    except ValidationError:
        return None
    if isinstance(body, JoinRequest):
        name, invitation, topic = body.name.lower(), body.invitation, topics.joined(body.client_id)
        outcome = _join(envelope, body, decisions, now)
    else:
        name, invitation = request.site or "", None
        topic, outcome = topics.renewed(name), _renew(envelope, body, name, decisions, now)
    name = name[:MAX_COMMON_NAME]
    answer = Answer(request=request_hash(request.payload))
    if isinstance(outcome, Refusal):
        # Made-up ids count as one, or they would push the real invitations' refusals out of the ledger.
        invitation = "unknown" if outcome.cause == "invitation-unknown" else invitation
        is_probe = isinstance(body, JoinRequest) and body.probe
        is_new = not is_probe and authority.ledger.refuse(
            Refused(at=now, name=name, invitation=invitation, cause=outcome.cause)
        )
        answer = answer.model_copy(update={"refusal": outcome})
    else:
        is_new = outcome.kind != "repeated"
        answer = answer.model_copy(update={"certificate": outcome.certificate})
    return Reply(topic, signing.seal(answer, authority.pair.key), name, invitation, outcome, is_new)


def _join(envelope: Envelope, request: JoinRequest, decisions: Decisions, now: datetime) -> Grant | Refusal:
    invitation = decisions.authority.ledger.invitations.get(request.invitation)
    if invitation is None:
        return refusal("invitation-unknown", invitation=request.invitation)
    key, login = signing.load_public_key(request.public_key), signing.load_public_key(invitation.public_key)
    if key is None or key == login:  # Every box has the invitation's key.
        return refusal("bad-key")
    if not signing.is_signed(envelope, JoinRequest, login, key):
        return refusal("bad-request")
    return decisions.join(request.invitation, request.name, key, now, bool(request.probe))


def _renew(
    envelope: Envelope, request: RenewRequest, site: str, decisions: Decisions, now: datetime
) -> Grant | Refusal:
    certificate = signing.issued_by(decisions.authority.pair.certificate, request.certificate)
    if certificate is None or signing.common_name(certificate) != site:
        return refusal("bad-request")
    key = certificate.public_key()
    if not isinstance(key, signing.PublicKey) or not signing.is_signed(envelope, RenewRequest, key):
        return refusal("bad-request")
    return decisions.renew(site, certificate, key, now)
