"""The words of each refusal. A box shows them as they are, and so does the signer's log."""

from podcourier.enroll.identities import MAX_COMMON_NAME
from podcourier.link.identity.messages import Cause, Refusal

_NEW_INVITATION = "Give the box a new one, from `podcourier invite`."
_OWN_NAME = "Give this box a host name or --node of its own."
_REPLACE = "give it an invitation from `podcourier invite --replace {name}`."
_MESSAGES: dict[Cause, str] = {
    "bad-request": "The request's signature or certificate is not this fleet's. "
    "Copy the invitation or the site's files again.",
    "bad-key": "The request's key is not accepted. A box must make an ECDSA key of its own, on P-256 or P-384.",
    "bad-name": "{name} is not a valid name for a site: "
    f"up to {MAX_COMMON_NAME} letters, digits, - and ., such as shop-17. {_OWN_NAME}",
    "invitation-unknown": "The invitation {invitation} is unknown to the signer. Check the signer's --out, "
    "or give the box a new one, from `podcourier invite`.",
    "invitation-expired": "The invitation {invitation} expired at {ends}. " + _NEW_INVITATION,
    "invitation-used-up": "The invitation {invitation} is used up: it has no uses left, of {uses}. "
    + _NEW_INVITATION,
    "invitation-revoked": "The invitation {invitation} was revoked. " + _NEW_INVITATION,
    "wrong-site": "The invitation {invitation} is only for replacing {site}, and this box is named {name}. "
    "Start it with --node {site}, or give it another invitation.",
    "name-taken": "The name {name} is already taken by another box. "
    f"{_OWN_NAME} If it replaces that box, {_REPLACE}",
    "name-forgotten": "The name {name} was forgotten, with `podcourier forget`. "
    f"{_OWN_NAME} To bring the name back, {_REPLACE}",
    "name-reserved": "The name {name} is reserved: it is the broker's, or that of a machine with no name. "
    + _OWN_NAME,
    "key-in-use": "This key already belongs to {name}. If this is that box, start it with --node {name}. "
    "If it is a copy, delete its identity folder.",
    "key-revoked": "This key of {name} was revoked: the site was forgotten, replaced or given a new key. "
    f"To admit this box again, {_REPLACE}",
    "not-due": "The certificate of {name} is not due for renewal until {due}. "
    "If the box asks again before then, check its clock.",
    "ca-ends": "The certificate already lasts as long as the CA, until {ends}. "
    "Before then, move the sites to a new fleet.",
    "probe": "The signer would admit {name}.",
}


def refusal(cause: Cause, retry_after_s: float | None = None, **values: object) -> Refusal:
    return Refusal(cause=cause, message=_MESSAGES[cause].format(**values), retry_after_s=retry_after_s)
