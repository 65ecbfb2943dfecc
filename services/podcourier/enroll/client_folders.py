"""Writes a client's env file and, for a site, the files that install it with systemd, Compose or k3s."""

import base64
from pathlib import Path

from podcourier.enroll import files
from podcourier.enroll.authority import Authority
from podcourier.enroll.certificates import KeyPair
from podcourier.enroll.settings import FleetSettings

_SITE_FILES = {
    "podcourier-edge.service": files.PUBLIC,
    "compose.yaml": files.PUBLIC,
    "k3s.yaml": files.SECRET,  # It holds the key.
    "install.sh": files.EXECUTABLE,
}


def _link_variables(settings: FleetSettings, stem: str) -> dict[str, str]:
    return {
        "PODCOURIER_BROKER": settings.url,
        "PODCOURIER_TOPIC_PREFIX": settings.topic_prefix,
        "PODCOURIER_CA_FILE": "ca.crt",
        "PODCOURIER_CERT_FILE": f"{stem}.crt",
        "PODCOURIER_KEY_FILE": f"{stem}.key",
    }


def _write_variables(path: Path, variables: dict[str, str]) -> bool:
    lines = "\n".join(f"{name}={value}" for name, value in variables.items())
    return files.write(path, files.render("variables.env", {"variables": lines}))


def write_client(folder: Path, stem: str, settings: FleetSettings) -> bool:
    """Return whether anything changed."""
    return _write_variables(folder / f"{stem}.env", _link_variables(settings, stem))


def write_site(folder: Path, node: str, pair: KeyPair, authority: Authority) -> bool:
    """Return whether anything changed."""
    settings = authority.ledger.settings
    variables = {"PODCOURIER_NODE": node} | _link_variables(settings, "site")
    values = {
        "node": node,
        "image": settings.image,
        "variables": "\n  ".join(f'{name}: "{value}"' for name, value in variables.items()),
        "ca": _base64(authority.pair.certificate_pem),
        "certificate": _base64(pair.certificate_pem),
        "key": _base64(pair.key_pem),
    }
    changed = _write_variables(folder / "edge.env", variables)
    for name, mode in _SITE_FILES.items():
        changed |= files.write(folder / name, files.render(f"site/{name}", values), mode)
    if not (folder / "local.env").exists():
        files.write(folder / "local.env", files.render("site/local.env", values))
    return changed


def _base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()
