"""Writes a client's env file and, for a site or an invitation, the installers for systemd, Compose and k3s."""

import base64
import json
import re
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
_IMAGE_FILES = ("podcourier-edge-setup.service", "not-on-the-builder.conf")
_UNIT_HOST_NAME = """
# An image that was built with Docker has a /.dockerenv, and without this the agent would distrust the host name.
Environment=PODCOURIER_HOST_NAME=/proc/sys/kernel/hostname"""
_COMPOSE_HOST_NAME = """
      PODCOURIER_HOST_NAME: /proc/sys/kernel/hostname
    # The box joins under its host's name, and not the container's.
    uts: host"""
_K3S_HOST_NAME = """
          env:
            # The box joins under its host's name, and not the pod's.
            - name: PODCOURIER_HOST_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}"""
_LOG_RULE = """
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]"""
# A shell, systemd and Compose disagree on these inside quotes, and the agent strips a variable's outer spaces.
_UNSAFE_IN_A_VARIABLE = re.compile(r"\\(['\\\n\r]| $)|\\.|(['\n\r]|^ | $)")


def _link_variables(settings: FleetSettings, stem: str) -> dict[str, str]:
    return {
        "PODCOURIER_BROKER": settings.url,
        "PODCOURIER_TOPIC_PREFIX": settings.topic_prefix,
        "PODCOURIER_CA_FILE": "ca.crt",
        "PODCOURIER_CERT_FILE": f"{stem}.crt",
        "PODCOURIER_KEY_FILE": f"{stem}.key",
    }


def _pattern_for_a_variable(pattern: str) -> str:
    """The same regular expression, with each unsafe character written by its code."""

    def by_code(found: re.Match[str]) -> str:
        unsafe = found[1] or found[2]
        return f"\\x{ord(unsafe):02x}" if unsafe else found[0]

    return _UNSAFE_IN_A_VARIABLE.sub(by_code, pattern)


def _crash_log_variables(settings: FleetSettings) -> dict[str, str]:
    """The patterns are written even without logs, since a site may turn those on in its local.env."""
    variables = {"PODCOURIER_CRASH_LOGS": "true"} if settings.crash_logs else {}
    if settings.redact:
        variables["PODCOURIER_REDACT"] = "\n".join(map(_pattern_for_a_variable, settings.redact))
    return variables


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
    credentials = {
        "ca.crt": authority.pair.certificate_pem,
        "site.crt": pair.certificate_pem,
        "site.key": pair.key_pem,
    }
    values = dict.fromkeys(("unit_host_name", "compose_host_name", "k3s_host_name", "for_image"), "") | {
        "node": node,
        "key": "the site's key",
        "secret": "site.key",
        "cure": "Enroll the site again, and copy its whole folder.",
    }
    return _write_installers(folder, settings, variables, credentials, values)


def write_invited(invitation_file: Path, settings: FleetSettings) -> bool:
    """Write the installers beside an invitation, and return whether anything changed. They name no site."""
    folder, name = invitation_file.parent, invitation_file.name
    values = {
        "node": "an invited box",
        "key": "the invitation",
        "secret": name,
        "cure": "Copy the invitation's whole folder.",
        "unit_host_name": _UNIT_HOST_NAME,
        "compose_host_name": _COMPOSE_HOST_NAME,
        "k3s_host_name": _K3S_HOST_NAME,
    }
    values["for_image"] = files.render("site/for-image.sh", values)
    credentials = {name: invitation_file.read_text(encoding="utf-8")}
    changed = _write_installers(folder, settings, {"PODCOURIER_INVITATION": name}, credentials, values)
    for each in _IMAGE_FILES:
        changed |= files.write(folder / each, files.render(f"site/{each}", values))
    return changed


def _write_installers(
    folder: Path,
    settings: FleetSettings,
    variables: dict[str, str],
    credentials: dict[str, str],
    values: dict[str, str],
) -> bool:
    """`credentials` holds the text of each file that the agent logs in with. `values` fill the templates."""
    variables = variables | _crash_log_variables(settings)
    public = [name for name in credentials if name != values["secret"]]
    values = values | {
        "image": settings.image,
        "variables": "\n  ".join(
            f"{name}: {json.dumps(value, ensure_ascii=False)}" for name, value in variables.items()
        ),
        "log_rule": _LOG_RULE if settings.crash_logs else "",
        "public_files": " ".join([*public, "edge.env", "local.env"]),
        "secret_data": "\n  ".join(f"{name}: {_base64(text)}" for name, text in credentials.items()),
    }
    if settings.redact:
        variables["PODCOURIER_REDACT"] = f"'{variables['PODCOURIER_REDACT']}'"
    changed = _write_variables(folder / "edge.env", variables)
    for name, mode in _SITE_FILES.items():
        changed |= files.write(folder / name, files.render(f"site/{name}", values), mode)
    if not (folder / "local.env").exists():
        files.write(folder / "local.env", files.render("site/local.env", values))
    return changed


def _base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()
