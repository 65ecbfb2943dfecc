"""`doctor`'s checks of a site's identity. It writes nothing there, and its request to the signer uses up nothing."""

import asyncio
import os
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from podcourier.doctor.connection import check_route
from podcourier.doctor.findings import Finding
from podcourier.edge.health import EdgeHealth
from podcourier.edge.identity.folder import IdentityFolder
from podcourier.edge.identity.invited import Invited, OtherFleet
from podcourier.edge.identity.login import Login
from podcourier.edge.identity.requests import Refused, ask_to_join
from podcourier.edge.state.lock import read_lock_file
from podcourier.errors import PodcourierError
from podcourier.link.credentials import BadCredentials, read_text


def check_renewal(state_dir: Path) -> Iterator[Finding]:
    health = EdgeHealth.from_lock_file(*read_lock_file(state_dir))
    if health.running and health.renewal_error:
        yield Finding("renewal", "warning", f"The agent reports: {health.renewal_error}")


def check_identity(site: Invited, state_dir: Path, timeout: float, now: datetime) -> Iterator[Finding]:
    if login := site.login():
        yield _check_joined(site, login)
    else:
        yield from _check_joining(site, state_dir, timeout, now)


def _check_joined(site: Invited, login: Login) -> Finding:
    detail = f"This site has joined as {login.node}, and its identity is in {site.folder.path}."
    try:
        site.read_invitation()
    except OtherFleet as error:
        return Finding("identity", "warning", f"{detail} {error}")
    except BadCredentials:
        pass  # It needs none.
    return Finding("identity", "ok", detail)


def _check_joining(site: Invited, state_dir: Path, timeout: float, now: datetime) -> Iterator[Finding]:
    """For a site that has no identity in use. It stops at the first failure on the way to the signer."""
    if damage := site.damage():
        yield Finding("identity", "failed", damage)
    else:
        health = EdgeHealth.from_lock_file(*read_lock_file(state_dir))
        report = f" The agent reports: {health.link_error}" if health.running and health.link_error else ""
        yield Finding("identity", "warning", f"This site has not joined yet.{report}")
    with tempfile.TemporaryDirectory() as temporary:
        scratch, step = IdentityFolder(Path(temporary)), "invitation"
        try:
            invitation = site.read_invitation()
            name, broker = site.name(invitation), site.invitation_broker(invitation, scratch)
            yield Finding(
                step,
                "ok",
                f"{invitation.id} is for {broker}, until {invitation.ends.astimezone(UTC):%Y-%m-%d %H:%M} UTC.",
            )
            for finding in check_route(broker, timeout, now):
                yield finding
                if finding.verdict == "failed":
                    return
            step = "signer"
            _copy_keys(site.folder, scratch, name)
            asyncio.run(ask_to_join(site, invitation, name, scratch, timeout, probe=True))
        except PodcourierError as error:
            if isinstance(error, Refused) and error.refusal.cause == "probe":
                yield Finding(step, "ok", f"It would admit this machine as {name}. `podcourier edge` joins.")
            else:
                yield Finding(
                    step, "failed", str(error).replace(str(scratch.invitation_login), "in the invitation")
                )


def _copy_keys(folder: IdentityFolder, scratch: IdentityFolder, name: str) -> None:
    """The signer's answer depends on the key, so the probe has the one that the agent would ask with."""
    if folder.has_key_for_another_name(name):
        return
    for source, target in ((folder.key, scratch.key), (folder.next_key, scratch.next_key)):
        if os.path.exists(source):
            scratch.write(target, read_text(source, "key"))
