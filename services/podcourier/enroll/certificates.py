"""Builds certificates and revocation lists, with the extensions that strict verifiers require."""

import hashlib
import ipaddress
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from podcourier.link.identity.serials import new_serial
from podcourier.link.identity.signing import PublicKey, new_key, private_pem
from podcourier.link.tls.certificate_file import AUTHORITY
from podcourier_schemas.times import EPOCH

PEM = serialization.Encoding.PEM
AUTHORITY_LIFETIME = timedelta(days=30 * 365)


def serial_of(certificate: x509.Certificate) -> str:
    return f"{certificate.serial_number:x}"


def key_id(key: PublicKey) -> str:
    encoded = key.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
    return hashlib.sha256(encoded).hexdigest()


@dataclass(frozen=True)
class KeyPair:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @classmethod
    def from_pem(cls, certificate_pem: bytes, key_pem: bytes) -> "KeyPair | None":
        """None unless both parse and the key matches the certificate."""
        try:
            certificate = x509.load_pem_x509_certificate(certificate_pem)
            key = serialization.load_pem_private_key(key_pem, password=None)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            return None
        if isinstance(key, ec.EllipticCurvePrivateKey) and key.public_key() == certificate.public_key():
            return cls(certificate, key)
        return None

    @property
    def certificate_pem(self) -> str:
        return self.certificate.public_bytes(PEM).decode()

    @property
    def key_pem(self) -> str:
        return private_pem(self.key)

    @property
    def serial(self) -> str:
        return serial_of(self.certificate)

    @property
    def expires(self) -> datetime:
        return self.certificate.not_valid_after_utc

    @property
    def hosts(self) -> set[str]:
        return {
            str(name.value)
            for extension in self.certificate.extensions
            if isinstance(extension.value, x509.SubjectAlternativeName)
            for name in extension.value
        }


def _certificate_builder(
    name: str, key: PublicKey, now: datetime, expires: datetime, *, is_authority: bool
) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=not is_authority,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(_subject(name))
        .public_key(key)
        .serial_number(new_serial(now.timestamp()))
        .not_valid_before(EPOCH)  # A machine with no hardware clock boots in 1970, and must still connect.
        .not_valid_after(expires)
        .add_extension(x509.BasicConstraints(is_authority, 0 if is_authority else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
    )


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _authority_key_id(authority: KeyPair) -> x509.AuthorityKeyIdentifier:
    return x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.key.public_key())


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def new_authority(now: datetime) -> KeyPair:
    key = new_key()
    name = f"{AUTHORITY} {secrets.token_hex(4)}"
    builder = _certificate_builder(name, key.public_key(), now, now + AUTHORITY_LIFETIME, is_authority=True)
    return KeyPair(builder.issuer_name(_subject(name)).sign(key, hashes.SHA256()), key)


def certify(
    authority: KeyPair, name: str, key: PublicKey, now: datetime, expires: datetime, hosts: Sequence[str] = ()
) -> x509.Certificate:
    """With `hosts` a server's certificate, else a client's. Never both: a site must not pose as the broker."""
    purpose = ExtendedKeyUsageOID.SERVER_AUTH if hosts else ExtendedKeyUsageOID.CLIENT_AUTH
    builder = (
        _certificate_builder(name, key, now, expires, is_authority=False)
        .issuer_name(authority.certificate.subject)
        .add_extension(_authority_key_id(authority), critical=False)
        .add_extension(x509.ExtendedKeyUsage([purpose]), critical=False)
    )
    if hosts:
        builder = builder.add_extension(x509.SubjectAlternativeName(map(_host_name, hosts)), critical=False)
    return builder.sign(authority.key, hashes.SHA256())


def issue(
    authority: KeyPair, name: str, expires: datetime, hosts: Sequence[str] = (), now: datetime | None = None
) -> KeyPair:
    """A new key, and its certificate."""
    key = new_key()
    return KeyPair(certify(authority, name, key.public_key(), now or datetime.now(UTC), expires, hosts), key)


def revocation_list(authority: KeyPair, revoked: Mapping[str, datetime]) -> str:
    """`revoked` maps each serial number to its time of revocation. It must never shrink."""
    entries = [
        x509.RevokedCertificateBuilder().serial_number(int(serial, 16)).revocation_date(since).build()
        for serial, since in revoked.items()
    ]
    builder = (
        x509.CertificateRevocationListBuilder(revoked_certificates=entries)
        .issuer_name(authority.certificate.subject)
        # After a reload the broker holds both lists and uses the later one, so each must be dated after the
        # last, but never ahead of the broker's clock. Using the entry count as the date ensures both.
        .last_update(EPOCH + timedelta(seconds=len(entries)))
        # An expired list would lock out the whole fleet.
        .next_update(authority.expires)
        .add_extension(_authority_key_id(authority), critical=False)
        .add_extension(x509.CRLNumber(len(entries)), critical=False)
    )
    return builder.sign(authority.key, hashes.SHA256()).public_bytes(PEM).decode()


def revoked_serials(authority: KeyPair, list_pem: bytes) -> set[str] | None:
    """None unless `list_pem` is a revocation list that this CA signed."""
    try:
        revoked = x509.load_pem_x509_crl(list_pem)
    except ValueError:
        return None
    is_ours = revoked.is_signature_valid(authority.key.public_key())
    return {f"{entry.serial_number:x}" for entry in revoked} if is_ours else None
