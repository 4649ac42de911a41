"""Commits an automation's edits on the tip of its branch, and pushes them."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Protocol

from keyhaul.errors import InputError, SourceError, UnavailableError
from keyhaul.images.git_objects import write_commit
from keyhaul.images.refusals import refusal
from keyhaul.images.settings import ImageSettings
from keyhaul.images.signing import operators_signer, signer_of
from keyhaul.images.target import Target
from keyhaul.source.commit import CommitSnapshot
from keyhaul.source.git import Mirror
from keyhaul.source.login import Login
from keyhaul.source.refs import BRANCHES, HEAD, TAGS, Refs
from keyhaul.source.signatures.commits import SignatureError
from keyhaul.source.snapshot import Snapshot
from keyhaul.source.url import GitUrl

ATTEMPTS = 5
# git-check-ref-format's rules.
_NO_REF = re.compile(r"[\0- \x7f~^:?*\[\\]|\.\.|@\{|//|/\.|\.lock(?:/|\Z)|[/.]\Z")


class Draft(NamedTuple):
    files: dict[str, bytes]
    """By path, as Git is to have them."""
    message: str
    push_branch: str = ""
    """What the target's template makes of these changes."""


class Pushed(NamedTuple):
    commit: str
    branch: str


class Gate(Protocol):
    def admit(self, snapshot: Snapshot) -> None:
        """Raises unless the commit meets the sync's signature requirements."""

    def confirm(self) -> None:
        """Raises once the agent no longer leads."""


def push(
    target: Target,
    synced: Snapshot,
    settings: ImageSettings,
    make: Callable[[Snapshot], Draft | None],
    gate: Gate,
) -> Pushed | None:
    """None if there is nothing to commit. `make` is called again whenever a race is lost."""
    remote = _Remote(target, synced, settings.git_seconds)
    # In another repository, the operator's key would vouch for files that a stranger has chosen.
    sign = operators_signer(settings) if remote.is_synced and not target.is_tenants else None
    sign = signer_of(target.signing_key, target.passphrase) if target.signing_key else sign
    name, email = target.author or ("", "")
    author = name or settings.user, email or settings.email
    options, refs = _options(target), remote.refs()
    if "{{" in target.push_branch:
        tip = _Route(replace(target, push_branch="", refspec=""), remote, refs).tip()
        if sign and remote.is_synced:
            gate.admit(tip)
        if not (draft := make(tip)):
            return None
        target = replace(target, push_branch=_branch(draft.push_branch))
    for _ in range(ATTEMPTS):
        route = _Route(target, remote, refs)
        tip = route.tip()
        # Whoever can push could move a signed commit from any branch to the synced one.
        if route.reaches_synced or (sign and remote.is_synced):
            gate.admit(tip)
        draft = make(tip)
        if not draft or not draft.files or settings.is_readonly:
            return None
        commit = write_commit(tip.mirror, tip.version, draft.files, draft.message, author, sign)
        if commit is None:
            return None
        try:
            if route.reaches_synced:
                gate.admit(remote.open(commit, refs, tip))
            elif route.reaches_watched and synced.repository and synced.repository.verify:
                synced.repository.verify(tip.mirror, commit)
        except SignatureError as error:
            raise _would_stop_the_sync(error, commit) from None
        gate.confirm()
        if (moved := route.send(tip.mirror, commit, options, gate)) is None:
            return Pushed(commit, route.branch.removeprefix(BRANCHES))
        refs = moved
    raise UnavailableError(f"others pushed to {remote.url} first, {ATTEMPTS} times in a row")


def tip_of(target: Target, synced: Snapshot, seconds: float) -> Snapshot:
    """Of the branch that is read."""
    remote = _Remote(target, synced, seconds)
    return _Route(replace(target, push_branch="", refspec=""), remote, remote.refs()).tip()


def is_synced_branch(target: Target, synced: Snapshot, seconds: float) -> bool:
    """Whether it both reads and writes that. It may ask the server for its default branch."""
    own = synced.repository
    if not (own and own.ref and own.clone is None):
        return False
    if target.url is not None and own.url.reference(target.url).comparable != own.url.comparable:
        return False
    read = target.branch or (own.ref if target.url is None else HEAD)
    names = {
        each if each == HEAD or each.startswith("refs/") else BRANCHES + each
        for each in (own.ref, read, target.push_branch or read)
    }
    if len(names) == 2 and HEAD in names:
        return own.refs_at(own.url, seconds).default in names
    return len(names) == 1


def _would_stop_the_sync(error: SignatureError, commit: str) -> SignatureError:
    """Without the commit's id, so that every attempt gives the same error."""
    return SignatureError(
        "the image update is not pushed: " + error.message.replace(f"commit {commit[:12]}", "its commit"),
        hint="sign with a key that the sync trusts: --git-signing-key-file, or the automation's own",
    )


class _Remote:
    """The target's repository, and what the sync has to do with it."""

    def __init__(self, target: Target, synced: Snapshot, seconds: float) -> None:
        self.repository = own = synced.repository
        self.is_commit = isinstance(synced, CommitSnapshot) and own is not None and own.clone is None
        if target.url is not None:
            self.url = own.url.reference(target.url) if own else GitUrl(target.url)
            if not own and self.url.scheme == "file":
                raise SourceError(f"an artifact may not refer to the local path {self.url}")
        elif own and self.is_commit:
            self.url = own.url
        else:
            raise SourceError(
                f"a sync of {'a folder' if own else 'an artifact'} has no branch to push image updates to",
                hint="give a Git URL as SOURCE, or run `keyhaul images --write` in a clone",
            )
        self.is_synced = own is not None and self.url.comparable == own.url.comparable
        self._seconds, self._trusted_server = seconds, synced.origin.server or "none"
        self._is_stranger = self.url.server != self._trusted_server
        self._login = target.login or (own.login if own and not self._is_stranger else None)
        if target.is_tenants:
            if target.url is None or self.url.scheme == "file":
                raise InputError(
                    "a tenant's automation may not push with the agent's rights",
                    hint="give it a source with a server's URL, and a Secret that may write there",
                )
            self.url = GitUrl(target.url)  # without the password of the synced URL
            self._login = replace(target.login or Login(), uses_own_keys=False, is_tenants=True)
        self._previous = synced if isinstance(synced, CommitSnapshot) and self.is_synced else None

    def refs(self) -> Refs:
        return Mirror(
            self.url, seconds=self._seconds, chosen_by_repository=self._is_stranger, login=self._login
        ).refs()

    def open(self, name: str, refs: Refs, parent: CommitSnapshot | None = None) -> CommitSnapshot:
        """With a `parent`, `name` is a commit that only the mirror has."""
        return CommitSnapshot(
            self.url,
            name,
            seconds=self._seconds,
            listed=refs,
            trusted_server=self._trusted_server,
            login=self._login,
            submodules=False,
            previous=parent or self._previous,
            commit=name if parent else None,
        )


class _Route:
    """The refs that one attempt reads and writes, by their full names."""

    def __init__(self, target: Target, remote: _Remote, refs: Refs) -> None:
        self._remote, self._refs = remote, refs
        own = remote.repository if remote.is_synced else None
        synced = (refs.default if own.ref == HEAD else own.ref) if own else None
        self._base = self._base_of(target, synced)
        self.branch = _branch(target.push_branch) if target.push_branch else self._base
        self._expected = ""
        """Where `branch` is on the server. Empty if it is new."""
        self._extra, wants_force = _destination(target.refspec, self.branch)
        written = {self.branch, self._extra}
        watched = tuple(own.watched.copy()) if own else ()
        self.reaches_synced = synced is not None and synced in written
        self.reaches_watched = any(
            ref == each or (each.endswith("/") and ref.startswith(each))
            for ref in filter(None, written)
            for each in watched
        )
        # A server's file system may not tell the cases apart.
        likely = own.likely_branches if own else ()
        tracked = {each.lower() for each in (synced, self._base, refs.default, *watched, *likely) if each}
        self._is_forced = wants_force and (self._extra or "").lower() not in tracked

    def _base_of(self, target: Target, synced: str | None) -> str:
        remote = self._remote
        if target.branch not in ("", HEAD):
            base: str | None = _branch(target.branch)
        elif target.url is not None or target.branch:
            base = self._refs.default
        elif synced and synced.startswith(BRANCHES):
            base = synced
        else:
            raise SourceError(
                f"a sync of {'a tag' if synced else 'a pinned commit'} has no branch for image updates",
                hint="give a branch with --ref, or name one in the automation",
            )
        if base is None or base not in self._refs.ids:
            name = f"branch {base.removeprefix(BRANCHES)}" if base else "default branch"
            raise SourceError(f"{remote.url} has no {name}", hint="name a branch in the automation")
        return base

    def tip(self) -> CommitSnapshot:
        """As in Flux, a push branch starts from the branch that is read, and then goes on by itself."""
        remote, refs = self._remote, self._refs
        tip = remote.open(self.branch if self.branch in refs.ids else self._base, refs)
        self._expected = tip.version if self.branch in refs.ids else ""
        if self._extra == self._base and self._expected:
            # Flux would force the push branch over what has been committed since.
            base = remote.open(self._base, refs)
            if base.mirror.git("merge-base", "--is-ancestor", tip.version, base.version).status == 0:
                return base
        return tip

    def send(self, mirror: Mirror, commit: str, options: list[str], gate: Gate) -> Refs | None:
        """The server's refs now, if the race was lost."""
        # The commit descends from the expected one, so this forces nothing. It keeps a push from bringing
        # back commits that somebody has just taken off the branch.
        first = [f"--force-with-lease={self.branch}:{self._expected}", *options]
        own = f"{commit}:{self.branch}"
        extra = [f"{'+' * self._is_forced}{commit}:{self._extra}"] if self._extra else []
        sent, written = None, [self.branch]
        # A ref such as Gerrit's refs/for/main is a request to the server, and gets a push of its own.
        if self._extra and self._extra.startswith((BRANCHES, TAGS)):
            sent = mirror.push([own, *extra], ["--atomic", *first])
            if b"does not support --atomic" in sent.stderr:
                sent = None
            else:
                written, extra = [self.branch, self._extra], []
        sent = sent or mirror.push([own], first)
        if sent.status != 0:
            now = self._remote.refs()
            if now.ids.get(self.branch) != commit:  # or else only the answer was lost
                if any(now.ids.get(ref) != self._refs.ids.get(ref) for ref in written):
                    return now
                raise refusal(mirror.url, written, sent.complaint)
        if extra and self._extra:
            gate.confirm()
            if (sent := mirror.push(extra, options)).status != 0:
                error = refusal(mirror.url, [self._extra], sent.complaint)
                error.details += (f"{self.branch.removeprefix(BRANCHES)} has the commit {commit[:12]}",)
                raise error
        return None


def _branch(name: str) -> str:
    ref = name if name.startswith("refs/") else BRANCHES + name
    if (
        not ref.startswith(BRANCHES)
        or _NO_REF.search(ref)
        or ref == BRANCHES + HEAD
        or name.startswith(("-", "+"))
    ):
        raise InputError(f"{name!r} is not the name of a branch", hint="image updates are pushed to a branch")
    return ref


def _destination(refspec: str, branch: str) -> tuple[str | None, bool]:
    """The further ref that gets the commit, and whether by force."""
    if not refspec:
        return None, False
    source, colon, ref = refspec.removeprefix("+").partition(":")
    hint = f"write {branch}:DESTINATION"
    if source not in (HEAD, branch, branch.removeprefix(BRANCHES)):
        what = "does not push the branch that gets the commit" if source else "would delete a ref"
        raise InputError(f"the refspec {refspec!r} {what}", hint=hint)
    if not colon:
        return None, False
    ref = ref if ref.startswith("refs/") else BRANCHES + ref
    if _NO_REF.search(ref) or ref == BRANCHES + HEAD:
        raise InputError(f"the refspec {refspec!r} names no one ref to push to", hint=hint)
    return None if ref == branch else ref, refspec.startswith("+")


def _options(target: Target) -> list[str]:
    options = [f"--push-option={key}={value}" for key, value in target.options]
    if re.search(r"[\0\n]", "".join(options)):
        raise InputError("a push option must be one line of text")
    return options
