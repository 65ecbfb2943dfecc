"""Whose a certificate is, and when it is valid."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path


@dataclass(frozen=True)
class CertificateInfo:
    name: str | None
    starts: datetime
    ends: datetime

    @classmethod
    def of(cls, pem: bytes) -> "CertificateInfo | None":
        """Of the first certificate in `pem`, if there is one."""
        from cryptography import x509  # Only on demand: a healthy edge saves its memory.

        try:
            certificate = x509.load_pem_x509_certificate(pem)
            names = certificate.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
        except ValueError:
            return None
        name = str(names[0].value) if names else None
        return cls(name, certificate.not_valid_before_utc, certificate.not_valid_after_utc)

    @classmethod
    def read(cls, path: Path | None) -> "CertificateInfo | None":
        try:
            return cls.of(path.read_bytes()) if path else None
        except OSError:
            return None

    def fault(self, now: datetime) -> str | None:
        if now > self.ends:
            return f"expired on {self.ends:%Y-%m-%d}"
        if now < self.starts:
            return f"is not yet valid: it starts on {self.starts:%Y-%m-%d}"
        return None
