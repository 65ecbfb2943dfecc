"""Certificate and password files."""

import codecs
import ssl
from pathlib import Path

from podcourier.errors import PodcourierError


class BadCredentials(PodcourierError):
    pass


def tls_context(ca_file: Path | None, cert_file: Path | None, key_file: Path | None) -> ssl.SSLContext:
    """A context that always verifies the server: against `ca_file`, else the system's roots."""
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise BadCredentials(
            f"Cannot read the CA file {ca_file}: {error.strerror}. Give a PEM certificate."
        ) from error
    if cert_file:
        try:
            # An empty password makes an encrypted key fail, where OpenSSL would prompt.
            context.load_cert_chain(cert_file, key_file, password=lambda: "")
        except OSError as error:
            raise BadCredentials(
                f"Cannot load the certificate {cert_file} with the key {key_file or cert_file}: "
                f"{error.strerror}. Give a PEM certificate and its unencrypted key."
            ) from error
    return context


def read_password(path: Path) -> str:
    try:
        saved = path.read_bytes()
        utf16 = saved.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return saved.decode("utf-16" if utf16 else "utf-8-sig").rstrip("\r\n")
    except OSError as error:
        raise BadCredentials(f"Cannot read {path}: {error.strerror}. Check its path and mode.") from error
    except UnicodeError:
        raise BadCredentials(f"{path} is not text. Save the password in it as UTF-8.") from None
