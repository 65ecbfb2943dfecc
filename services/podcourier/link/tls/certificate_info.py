"""Reads a certificate's common name, validity period and issuer."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

WARN_WITHIN = timedelta(days=30)  # Of a certificate's end.
NEW_CA_ADVICE = (
    "Make a new CA (`podcourier enroll`, with a new --out), and move the broker and every site to it"
)


@dataclass(frozen=True)
class CertificateInfo:
    name: str | None
    not_before: datetime
    not_after: datetime
    issuer: str

    @classmethod
    def from_pem(cls, pem: bytes) -> "CertificateInfo | None":
        """Parse the first certificate in `pem`. None if there is none."""
        from cryptography import x509  # Imported late to save memory: a healthy edge never needs it.

        try:
            certificate = x509.load_pem_x509_certificate(pem)
            names = certificate.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
        except ValueError:
            return None
        name = str(names[0].value) if names else None
        return cls(
            name,
            certificate.not_valid_before_utc,
            certificate.not_valid_after_utc,
            certificate.issuer.rfc4514_string(),
        )

    @classmethod
    def read(cls, path: Path | None) -> "CertificateInfo | None":
        try:
            return cls.from_pem(path.read_bytes()) if path else None
        except OSError:
            return None

    def date_problem(self, now: datetime) -> str | None:
        if now > self.not_after:
            return f"expired on {self.not_after:%Y-%m-%d}"
        if now < self.not_before:
            return f"is not yet valid: it starts on {self.not_before:%Y-%m-%d}"
        return None
