"""Signs and verifies the messages of `messages`. No I/O."""

import base64
import secrets

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import BaseModel

from podcourier.errors import PodcourierError
from podcourier.link.identity.invitation import Invitation
from podcourier.link.identity.messages import Answer, Envelope, JoinRequest, RenewRequest, request_hash

PrivateKey = ec.EllipticCurvePrivateKey
PublicKey = ec.EllipticCurvePublicKey

_PEM = serialization.Encoding.PEM
_ECDSA = ec.ECDSA(hashes.SHA256())
_CURVES = (ec.SECP256R1, ec.SECP384R1)
# What cryptography raises for a key or a certificate that it cannot use.
UNREADABLE = (ValueError, TypeError, UnsupportedAlgorithm, x509.InvalidVersion)


class BadKey(PodcourierError):
    pass


def new_key() -> PrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def private_pem(key: PrivateKey) -> str:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()).decode()


def public_pem(key: PublicKey) -> str:
    return key.public_bytes(_PEM, serialization.PublicFormat.SubjectPublicKeyInfo).decode()


def load_private_key(pem: str) -> PrivateKey:
    try:
        key = serialization.load_pem_private_key(pem.encode(), password=None)
    except UNREADABLE:
        key = None
    if not isinstance(key, PrivateKey):
        raise BadKey("The private key is damaged, or is not an ECDSA key in PEM format.")
    return key


def load_public_key(pem: str) -> PublicKey | None:
    """None unless it is an ECDSA key on P-256 or P-384."""
    try:
        key = serialization.load_pem_public_key(pem.encode())
    except UNREADABLE:
        return None
    return key if isinstance(key, PublicKey) and isinstance(key.curve, _CURVES) else None


def issued_by(ca: x509.Certificate, pem: str) -> x509.Certificate | None:
    """The certificate in `pem`, if that CA signed it. Its dates are not checked."""
    try:
        certificate = x509.load_pem_x509_certificate(pem.encode())
        certificate.verify_directly_issued_by(ca)
    except (*UNREADABLE, InvalidSignature):
        return None
    return certificate


def has_issuer(ca_pem: str, certificate_pem: str) -> bool:
    """Whether one of the CAs in `ca_pem` signed the certificate."""
    try:
        authorities = x509.load_pem_x509_certificates(ca_pem.encode())
    except UNREADABLE:
        return False
    return any(issued_by(ca, certificate_pem) for ca in authorities)


def common_name(certificate: x509.Certificate) -> str:
    names = certificate.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
    return str(names[0].value) if names else ""


def _signed_bytes(kind: type[BaseModel], body: str) -> bytes:
    """The first line keeps a signature from passing for one of another message, a certificate or a handshake."""
    return f"podcourier {kind.__name__}\n{body}".encode()


def seal(message: BaseModel, *keys: PrivateKey) -> bytes:
    """The payload of `message`, signed with each key."""
    body = message.model_dump_json(exclude_none=True)
    signatures = [base64.b64encode(key.sign(_signed_bytes(type(message), body), _ECDSA)) for key in keys]
    return Envelope(body=body, signatures=[each.decode() for each in signatures]).model_dump_json().encode()


def is_signed(envelope: Envelope, kind: type[BaseModel], *keys: object) -> bool:
    """Whether it has the signatures of exactly these public keys, in this order."""
    try:
        for key, signature in zip(keys, envelope.signatures, strict=True):
            if not isinstance(key, PublicKey):
                return False
            key.verify(base64.b64decode(signature), _signed_bytes(kind, envelope.body), _ECDSA)
    except (ValueError, InvalidSignature):
        return False
    return True


def join_request(
    invitation: Invitation, name: str, key_pem: str, client_id: str, probe: bool = False
) -> bytes:
    """Raises BadKey."""
    key = load_private_key(key_pem)
    public_key = public_pem(key.public_key())
    request = JoinRequest(
        invitation=invitation.id, name=name, public_key=public_key, client_id=client_id, probe=probe or None
    )
    return seal(request, load_private_key(invitation.key), key)


def renew_request(certificate_pem: str, key_pem: str) -> bytes:
    """Raises BadKey."""
    return seal(
        RenewRequest(certificate=certificate_pem, nonce=secrets.token_hex(8)), load_private_key(key_pem)
    )


def read_answer(payload: bytes, request: bytes, ca_pem: str, name: str, key_pem: str) -> Answer | None:
    """None unless the CA signed it for this request, and any certificate in it for this name and key."""
    try:
        authorities = x509.load_pem_x509_certificates(ca_pem.encode())
        envelope = Envelope.model_validate_json(payload)
        answer = Answer.model_validate_json(envelope.body)
    except UNREADABLE:
        return None
    ca = next((each for each in authorities if is_signed(envelope, Answer, each.public_key())), None)
    if ca is None or answer.request != request_hash(request):
        return None
    if answer.certificate is None:
        return answer if answer.refusal else None
    certificate = issued_by(ca, answer.certificate)
    if certificate is None or common_name(certificate) != name:
        return None
    return answer if certificate.public_key() == load_private_key(key_pem).public_key() else None
