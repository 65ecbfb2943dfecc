"""The identity of a site that joins by invitation. Once it has joined, its folder is all that it needs."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from podcourier.edge.identity.folder import IdentityFolder, Membership, is_tls_broker
from podcourier.edge.identity.login import Login
from podcourier.errors import PodcourierError, UsageError
from podcourier.link.broker import Broker, BrokerFlags
from podcourier.link.credentials import BadCredentials
from podcourier.link.identity.invitation import Invitation, damaged, read_invitation
from podcourier.link.tls.certificate_file import CertificateFile
from podcourier.link.topics import DEFAULT_PREFIX


class OtherFleet(PodcourierError):
    pass


@dataclass(frozen=True)
class Invited:
    folder: IdentityFolder
    invitation_file: Path | None
    flags: BrokerFlags
    node_flag: str | None
    host_name: Callable[[], str]

    def admitted_name(self) -> str | None:
        if not self.folder.was_admitted:
            return None
        own = CertificateFile.read(self.folder.certificate)
        if own and own.fits(self.folder.key):
            return own.name
        membership = self.folder.membership()
        return membership.node if membership else None

    def name(self, invitation: Invitation | None) -> str:
        """The name that it has, or else asks for. Raises UsageError if a flag or the invitation has another."""
        admitted, replaced = self.admitted_name(), invitation.site if invitation else None
        if admitted and self.node_flag not in (None, admitted):
            raise UsageError(
                f"--node is {self.node_flag}, but the identity in {self.folder.path} is that of {admitted}. "
                f"Leave out --node. Or, if it was copied with an image, delete that folder to join as {self.node_flag}."
            )
        if not admitted and replaced and self.node_flag not in (None, replaced):
            raise UsageError(
                f"--node is {self.node_flag}, but the invitation {self.invitation_file} only replaces {replaced}. "
                "Leave out --node, or use another invitation."
            )
        return admitted or self.node_flag or replaced or self.host_name()

    def login(self) -> Login | None:
        return self._login(self.folder.certificate, self.folder.key)

    def candidate(self) -> Login | None:
        folder = self.folder
        return self._login(folder.candidate, folder.key) or self._login(folder.candidate, folder.next_key)

    def adopt(self, candidate: Login) -> None:
        """After a kill between the renames, the candidate fits `site.key`, and is adopted again."""
        folder = self.folder
        folder.remove(folder.invitation_login)
        if candidate.broker.key_file == folder.next_key:
            folder.rename(folder.next_key, folder.key)
        folder.rename(folder.candidate, folder.certificate)

    def _login(self, cert_file: Path, key_file: Path) -> Login | None:
        own, membership = CertificateFile.read(cert_file), self.folder.membership()
        if not (own and membership and own.fits(key_file) and CertificateFile.read(self.folder.ca)):
            return None
        cure = (
            "With a signer running and its invitation in place, the agent asks for another. "
            f"Else give it the file from `podcourier invite --replace {own.name}`"
        )
        return Login(own.name, self._broker(membership, self.folder.ca, cert_file, key_file, cure), own)

    def _broker(self, fleet: Membership | Invitation, ca: Path, cert: Path, key: Path, cure: str) -> Broker:
        """The flags may name another route to the same broker, such as a WebSocket behind a load balancer."""
        flags = self.flags
        if flags.topic_prefix.strip("/") not in (DEFAULT_PREFIX, fleet.topic_prefix):
            raise UsageError(
                f"--topic-prefix is {flags.topic_prefix}, but this site's invitation gives {fleet.topic_prefix}. "
                "Leave out the flag."
            )
        files = replace(flags, ca_file=flags.ca_file or ca, cert_file=cert, key_file=key)
        broker = replace(files, url=flags.url or fleet.broker, topic_prefix=fleet.topic_prefix).broker()
        return replace(broker, certificate_cure=cure)

    def read_invitation(self) -> Invitation:
        if self.invitation_file is None:
            raise BadCredentials(
                "There is no invitation. Give --invitation the file from `podcourier invite`."
            )
        invitation, membership = read_invitation(self.invitation_file), self.folder.membership()
        if not is_tls_broker(invitation.broker, invitation.topic_prefix):
            raise damaged(self.invitation_file, 'its "broker" is not an mqtts:// or wss:// address')
        if membership and membership.fleet != _fleet(invitation) and self.folder.was_admitted:
            raise OtherFleet(
                f"The invitation {self.invitation_file} is of another fleet than the identity in {self.folder.path}, "
                "and is not used. To join that fleet, delete the folder and restart the agent."
            )
        return invitation

    def follow(self, invitation: Invitation) -> str:
        """Store the invitation's fleet and the site's name, and return that name."""
        self.check_flags(invitation)
        folder, name = self.folder, self.name(invitation)
        old = folder.membership()
        if folder.has_key_for_another_name(name):
            folder.remove(folder.key)
        new = Membership(
            node=name,
            named_by_flag=old.named_by_flag if old and old.node == name else self.node_flag is not None,
            fleet=_fleet(invitation),
            broker=invitation.broker,
            topic_prefix=invitation.topic_prefix,
        )
        folder.write(folder.ca, invitation.ca)
        folder.write(folder.membership_file, new.model_dump_json(indent=1) + "\n")
        return name

    def invitation_broker(self, invitation: Invitation, folder: IdentityFolder) -> Broker:
        """The invitation's own login, whose files this writes in `folder`."""
        login = folder.invitation_login
        folder.write(folder.ca, invitation.ca)
        folder.write(login, invitation.certificate + invitation.key)
        cure = (
            f"It is the invitation's: replace {self.invitation_file} with a new one from `podcourier invite`"
        )
        assert self.invitation_file
        if CertificateFile.read(folder.ca) is None:
            raise damaged(self.invitation_file, 'its "ca" is not valid')
        if (own := CertificateFile.read(login)) is None:
            raise damaged(self.invitation_file, 'its "certificate" is not valid')
        if not own.fits(login):
            raise damaged(self.invitation_file, 'its "key" does not fit its "certificate"')
        broker = self._broker(invitation, folder.ca, login, login, cure)
        broker.tls()  # Raises for a bad --ca-file.
        return broker

    def check_flags(self, invitation: Invitation | None) -> None:
        """Raises UsageError if they contradict the identity or the invitation."""
        self.name(invitation)
        if fleet := invitation or self.folder.membership():
            self._broker(fleet, self.folder.ca, self.folder.certificate, self.folder.key, "")

    def damage(self) -> str | None:
        """What is wrong with an identity that was once whole."""
        if not self.folder.was_admitted or self.login() or self.candidate():
            return None
        return f"The identity in {self.folder.path} is damaged or unreadable, and needs an invitation to be restored."


def _fleet(invitation: Invitation) -> str:
    return hashlib.sha256(invitation.ca.encode()).hexdigest()[:16]
