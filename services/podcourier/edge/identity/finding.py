"""Finds a site's name, state folder and identity from its flags, alike for `edge`, `status` and `doctor`."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from podcourier.edge.identity.enrolled import Enrolled
from podcourier.edge.identity.flags import SiteFlags
from podcourier.edge.identity.folder import DEFAULT_NAME, IdentityFolder
from podcourier.edge.identity.invited import Invited
from podcourier.edge.node_name import node_name
from podcourier.edge.state.database import default_state_dir
from podcourier.errors import PodcourierError, UsageError
from podcourier.link.broker import BrokerFlags
from podcourier.link.identity.invitation import Invitation, read_invitation


class Site(NamedTuple):
    node: str
    state_dir: Path
    identity: Enrolled | Invited


def _if_readable(read: Callable[[], Invitation]) -> Invitation | None:
    """A bad invitation stops no agent: a joined site needs none, and any other records while it waits."""
    with suppress(PodcourierError):
        return read()
    return None


def find_state_dir(site: SiteFlags, may_have_joined: bool = True) -> Path:
    """The default is by the site's name, which a site that has joined keeps when its host name changes."""
    if site.state_dir:
        return site.state_dir
    if site.node is not None or not may_have_joined:
        return default_state_dir(node_name(site.node))
    if site.identity_dir and (membership := IdentityFolder(site.identity_dir).membership()):
        return default_state_dir(node_name(membership.node))
    file = site.invitation
    if file and (invitation := _if_readable(lambda: read_invitation(file))) and invitation.site:
        return default_state_dir(node_name(invitation.site))
    own = default_state_dir(node_name(None))
    if site.identity_dir or os.path.exists(own / DEFAULT_NAME if site.invitation else own):
        return own
    earlier = [
        folder.parent
        for folder in own.parent.glob(f"*/{DEFAULT_NAME}")
        if (membership := IdentityFolder(folder).membership()) and not membership.named_by_flag
    ]
    return earlier[0] if len(earlier) == 1 else own


def _contradiction(flags: BrokerFlags) -> str | None:
    """The flag that an identity from an invitation cannot go with."""
    own_login = {
        "--cert-file": flags.cert_file,
        "--key-file": flags.key_file,
        "--username": flags.username,
        "--password-file": flags.password_file,
    }
    if flag := next((flag for flag, value in own_login.items() if value), None):
        return flag
    broker = BrokerFlags(flags.url).broker()
    if broker.username:
        return "a user name in --broker"
    return "a --broker without TLS" if flags.url and not broker.uses_tls else None


def find_site(site: SiteFlags, flags: BrokerFlags) -> Site:
    contradiction = _contradiction(flags)
    if site.invitation and contradiction:
        raise UsageError(
            f"--invitation gives this site its broker and its login, so it cannot go with {contradiction}. "
            "Leave out one of the two, and check the PODCOURIER_ variables too."
        )
    state_dir = find_state_dir(site, may_have_joined=not contradiction)
    folder = IdentityFolder.of(state_dir, site.identity_dir)
    if site.invitation or (folder.was_admitted and not contradiction):
        node_flag = None if site.node is None else node_name(site.node)
        invited = Invited(folder, site.invitation, flags, node_flag, lambda: node_name(None))
        invitation = _if_readable(invited.read_invitation)
        invited.check_flags(invitation)
        return Site(invited.name(invitation), state_dir, invited)
    node = node_name(site.node)
    state_dir = find_state_dir(site, may_have_joined=False)
    return Site(
        node, state_dir, Enrolled(node, flags.broker(), IdentityFolder.of(state_dir, site.identity_dir))
    )
