"""Which commits of a history need a signature, and the refusal of one that has no good one."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress

from keyhaul.errors import KeyhaulError
from keyhaul.programs.staging import private_folder
from keyhaul.source.git import Mirror
from keyhaul.source.signatures.keys import UNSIGNED, Judge, TrustedKeys

COMMIT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_SIGNATURE = re.compile(rb"(?m)^-----BEGIN (?:PGP SIGNATURE|PGP MESSAGE|SSH SIGNATURE|SIGNED MESSAGE)-----")
_SEAL = "Argocd-gpg-seal:"
_BATCH = 200
# A server that calls its history shallow must not hide commits by that.
_TRUE_HISTORY = {"GIT_SHALLOW_FILE": os.devnull, "GIT_NO_REPLACE_OBJECTS": "1"}
_WAY_PAST = "or review the history and sync once with --git-verify-signatures-mode=head"


class SignatureError(KeyhaulError):
    code = "signature"
    commit = ""


class UnsignedError(SignatureError):
    """No other key would let it pass."""


class UnverifiableError(SignatureError):
    """There is no signature to judge, or no key to judge it by."""


def verify(mirror: Mirror, tip: str, keys: TrustedKeys, since: Sequence[str], *, first_parent: bool) -> None:
    """Checks the tip. With `since`, an accepted commit and perhaps its ancestors, also all that is newer."""
    with private_folder() as folder:
        judge = Judge(keys, folder)
        _check(mirror, judge, [tip], "push a commit that is signed by a trusted key")
        if not since:
            return
        hint = f"remove it from the branch or sign it again, {_WAY_PAST}"
        if not present(mirror, since[:1]):
            with suppress(KeyhaulError):  # after a force-push the server may still hand it out
                mirror.fetch(since[0])
        known = present(mirror, since)
        if since[0] not in known:
            hint = f"the last accepted commit, {since[0][:12]}, is gone, so older ones are checked; {hint}"
        options = ("--first-parent",) if first_parent else ()
        listed = mirror.git("rev-list", *options, tip, "--not", *known, "--", env=_TRUE_HISTORY)
        if listed.status:
            raise _refusal(tip, "has a history that cannot be read in full", f"deepen the clone, {_WAY_PAST}")
        _check(mirror, judge, [each for each in listed.stdout.decode().split() if each != tip], hint)


def verify_tag(mirror: Mirror, name: str, tag: str, keys: TrustedKeys) -> None:
    """`tag` is the id of an annotated tag. Its signature ends its message."""
    raw = mirror.blobs([tag])[tag]
    start = max((found.start() for found in _SIGNATURE.finditer(raw)), default=len(raw))
    with private_folder() as folder:
        if objection := Judge(keys, folder).objection(raw[:start], raw[start:]):
            raise _error_of(objection)(
                f"tag {name} {objection}", hint="push a tag that is signed by a trusted key"
            )


def verify_to_seals(mirror: Mirror, tip: str, keys: TrustedKeys) -> None:
    """Checks all of the history, but for what lies behind a signed commit with Argo CD's seal."""

    def listed(*arguments: str) -> list[str]:
        found = mirror.git("rev-list", *arguments, "--", env=_TRUE_HISTORY)
        if found.status:
            raise UnverifiableError(
                f"commit {tip[:12]} has a history that cannot be read in full", hint="deepen the clone"
            )
        return found.stdout.decode().split()

    with private_folder() as folder:
        judge, seals = Judge(keys, folder), []
        for commit in listed("--regexp-ignore-case", f"--grep={_SEAL}", tip):
            with suppress(SignatureError):
                _check(mirror, judge, [commit], "")
                seals.append(commit)
        hint = f"review the history, and push a signed commit with the trailer `{_SEAL} REASON`"
        _check(mirror, judge, listed(tip, "--not", *seals), hint)


def lineage(mirror: Mirror, commit: str, count: int) -> list[str]:
    """The commit, then its nearest first parents."""
    listed = mirror.git("rev-list", "--first-parent", f"--max-count={count}", commit, "--")
    return listed.stdout.decode().split() or [commit]


def present(mirror: Mirror, commits: Sequence[str]) -> list[str]:
    """Those that the mirror holds."""
    listed = mirror.git("cat-file", "--batch-check", stdin="\n".join([*commits, ""]).encode())
    return re.findall(r"(?m)^(\w+) commit ", listed.stdout.decode())


def _check(mirror: Mirror, judge: Judge, commits: Sequence[str], hint: str) -> None:
    for start in range(0, len(commits), _BATCH):
        for commit, raw in mirror.blobs(commits[start : start + _BATCH]).items():
            if objection := judge.objection(*_split(raw, is_sha256=len(commit) == 64)):
                raise _refusal(commit, objection, hint)


def _split(raw: bytes, *, is_sha256: bool) -> tuple[bytes, bytes]:
    """What was signed, and the signature. A header goes on in lines that start with a space."""
    head, gap, message = raw.partition(b"\n\n")
    wanted = b"gpgsig-sha256" if is_sha256 else b"gpgsig"
    signed, signature = [], b""
    for header in re.split(rb"\n(?! )", head):
        name, _, value = header.partition(b" ")
        if name == wanted:
            signature += value.replace(b"\n ", b"\n") + b"\n"
        elif name not in (b"gpgsig", b"gpgsig-sha256"):
            signed.append(header)
    return b"\n".join(signed) + gap + message, signature


def _error_of(objection: str) -> type[SignatureError]:
    return UnsignedError if objection == UNSIGNED else SignatureError


def _refusal(commit: str, objection: str, hint: str) -> SignatureError:
    error = _error_of(objection)(f"commit {commit[:12]} {objection}", hint=hint)
    error.commit = commit
    return error
