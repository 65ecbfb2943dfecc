"""Writes the broker's folder: Mosquitto's configuration, its ACL and the revocation list."""

import shlex
from pathlib import Path

from podcourier.enroll import files, identities
from podcourier.enroll.authority import Authority
from podcourier.enroll.certificates import revocation_list, revoked_serials
from podcourier.enroll.settings import LOOPBACK
from podcourier.link.topics import Topics
from podcourier_schemas.limits import KIB, REPORT_WIRE_BYTES

_INSTALL_DIR = "/etc/mosquitto/podcourier"
_HEADROOM = 4 * KIB  # For a packet's header and topic.


def write_acl_and_crl(folder: Path, authority: Authority) -> bool:
    """Return whether either file changed."""
    values = {
        "root": Topics(authority.ledger.settings.topic_prefix).root,
        "cloud": identities.CLOUD,
        "feed": identities.FEED,
        "signer": identities.SIGNER,
        "invited": identities.INVITED,
        "forgotten": "".join(f"\nuser {name}\ntopic deny #\n" for name in authority.ledger.forgotten()),
    }
    # Mosquitto warns of an ACL that everyone can read.
    changed = files.write(folder / "acl", files.render("broker/acl", values), files.SECRET)
    revoked = authority.ledger.revoked()
    if revoked_serials(authority.pair, files.read(folder / "crl.pem")) != set(revoked):
        changed |= files.write(folder / "crl.pem", revocation_list(authority.pair, revoked))
    return changed


def how_to_reload(out: Path) -> str:
    script = shlex.quote(str(out / "broker" / "install.sh"))
    return f"Run `sudo {script}`, or restart a Mosquitto that runs from that folder."


def write_configuration(folder: Path, authority: Authority) -> bool:
    """Write one config to run from this folder, and one for install.sh. Return whether anything changed."""
    settings = authority.ledger.settings
    is_local = set(settings.hosts) == set(LOOPBACK)
    values = {
        "listener": f"{settings.port} 127.0.0.1" if is_local else settings.port,
        "max_packet_size": REPORT_WIRE_BYTES + _HEADROOM,
    }
    user = _owner_of(folder / "broker.key")
    in_place = files.render("broker/mosquitto.conf", values | {"folder": folder.resolve(), "user": user})
    installed = files.render("broker/mosquitto.conf", values | {"folder": _INSTALL_DIR, "user": "mosquitto"})
    script = files.render("broker/install.sh", {"folder": _INSTALL_DIR})
    changed = files.write(folder / "install.sh", script, files.EXECUTABLE)
    changed |= files.write(folder / "installed.conf", installed)
    return files.write(folder / "mosquitto.conf", in_place) or changed


def _owner_of(path: Path) -> str:
    try:
        return path.owner()
    except KeyError:  # A container's user may have no name. Only a root Mosquitto uses the setting.
        return "mosquitto"
