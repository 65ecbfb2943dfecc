"""Does the signer's part by hand, with any dates."""

from datetime import UTC, datetime

from podcourier.enroll.certificates import PEM, certify
from podcourier.link.identity.signing import load_private_key, new_key, private_pem
from tests.enroll.fleets import DAY


def certificate_for(fleet, name, key_file, age=0, left=365):
    """In PEM. `age` and `left` are days."""
    key, now = load_private_key(key_file.read_text()).public_key(), datetime.now(UTC)
    return certify(fleet.pair("ca"), name, key, now - age * DAY, now + left * DAY).public_bytes(PEM).decode()


def admit(fleet, site, key_file=None):
    """Take the steps of a join that write files."""
    folder, name = site.folder, site.follow(site.read_invitation())
    folder.write(key_file := key_file or folder.key, private_pem(new_key()))
    folder.write(folder.candidate, certificate_for(fleet, name, key_file))
    site.adopt(site.candidate())
    return site
