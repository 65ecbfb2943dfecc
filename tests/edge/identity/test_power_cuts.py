"""The identity folder as a power cut would leave it, at each call that changes it."""

import os
import shutil
import stat
from dataclasses import replace

import pytest

from podcourier.edge.identity.folder import IdentityFolder
from podcourier.errors import PodcourierError
from tests.edge.identity.certificates import admit, certificate_for
from tests.edge.identity.test_finding import find


@pytest.fixture
def site(invitation, tmp_path):
    return find(invitation, state_dir=tmp_path / "state").identity


def cut_everywhere(site, monkeypatch, work):
    """A copy of the site for each write that `work` makes, taken just before it."""
    copies = []

    def copying_first(call):
        def copy_and_call(*arguments, **settings):
            copy = site.folder.path.parent / f"cut-{len(copies)}"
            copies.append(replace(site, folder=IdentityFolder(shutil.copytree(site.folder.path, copy))))
            return call(*arguments, **settings)

        return copy_and_call

    with monkeypatch.context() as patch:
        for name in ("fsync", "replace", "unlink"):
            patch.setattr(os, name, copying_first(getattr(os, name)))
        work()
    return copies


def settled(site):
    """What a restart makes of it without the signer: its key, and its certificate's end."""
    assert site.damage() is None
    if candidate := site.candidate():
        site.adopt(candidate)
    login = site.login()
    return login and (login.broker.key_file.read_text(), login.certificate.ends_at)


def test_a_join_leaves_the_one_identity_or_what_is_needed_to_ask_again(fleet, site, monkeypatch):
    copies = cut_everywhere(site, monkeypatch, lambda: admit(fleet, site))
    assert {settled(copy) for copy in copies} == {None, settled(site)}
    assert {copy.folder.key.read_text() for copy in copies if copy.folder.key.exists()} == {settled(site)[0]}


@pytest.mark.parametrize("change", ["a renewal", "a new key"])
def test_a_change_of_certificate_leaves_the_old_identity_or_the_new(fleet, site, monkeypatch, change):
    def renew():
        site.folder.write(site.folder.candidate, certificate_for(fleet, "box-1", site.folder.key, left=999))
        site.adopt(site.candidate())

    old = settled(admit(fleet, site))
    work = renew if change == "a renewal" else lambda: admit(fleet, site, site.folder.next_key)
    outcomes = [settled(copy) for copy in cut_everywhere(site, monkeypatch, work)]
    new = settled(site)
    assert new != old
    assert outcomes == [old] * outcomes.index(new) + [new] * outcomes.count(new)


def test_a_key_is_private_and_synced_before_it_has_its_name_and_its_name_is_synced_too(tmp_path, monkeypatch):
    folder, synced, fsync = IdentityFolder(tmp_path / "identity"), [], os.fsync

    def note(descriptor):
        synced.append((stat.filemode(os.fstat(descriptor).st_mode), folder.key.exists()))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", note)
    folder.write(folder.key, "key")
    assert synced[1:] == [("-rw-------", False), ("drwx------", True)]


def test_a_folder_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    folder = IdentityFolder(tmp_path / "file" / "identity")
    with pytest.raises(PodcourierError, match=r"Cannot write in the identity folder .* --identity-dir"):
        folder.write(folder.key, "key")
