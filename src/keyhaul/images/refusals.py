"""What a Git server means by refusing a push, and what to grant."""

import re
from collections.abc import Sequence

from keyhaul.errors import KeyhaulError, UnavailableError
from keyhaul.source.refs import BRANCHES
from keyhaul.source.url import GitUrl

_READ_ONLY = (
    r"read.only|write access|(?:not authorized|denied|not allowed) (?:to|for) (?:writ|push code|upload)"
    r"|Permission to \S+ denied|Permission denied \(|access denied|GenericContribute|insufficient permission"
    r"|read Username|Authentication failed|error: 40[13]|HTTP 40[13]|service not enabled"
)
_PASSING = r"(?:cannot|failed to) lock|failed to update ref|unpack(?:er)? (?:error|failed)|internal server"
_OR_STOP = "or stop the pushes with --git-readonly"


class PushRefusedError(KeyhaulError):
    """The server lets the login read, and does not take its commit."""

    code = "push-refused"


def refusal(url: GitUrl, refs: Sequence[str], complaint: Sequence[str]) -> KeyhaulError:
    """For a push that has lost no race."""
    details = [line for line in complaint if not line.startswith("hint:") and line != "remote:"]
    text = "\n".join(details).replace(str(url), "")
    for ref in refs:  # a branch may be called `read-only`
        text = text.replace(f"-> {ref.removeprefix(BRANCHES)} ", "")
    names = " and ".join(ref.removeprefix(BRANCHES) for ref in refs)

    def says(pattern: str) -> bool:
        return bool(re.search(pattern, text, re.IGNORECASE))

    def refused(why: str, hint: str) -> PushRefusedError:
        return PushRefusedError(f"cannot push {names} to {url}: {why}", details=details, hint=hint)

    login = "deploy key" if url.scheme == "ssh" else "token"
    allow = f"let the {login} push to it, or set a push branch and merge from there, {_OR_STOP}"
    if says("does not support push options"):
        return refused("the server takes no push options", "remove the options, or enable them there")
    if says("protected (?:branch|ref)"):
        return refused("the branch is protected", allow)
    if says(_READ_ONLY):
        return refused(
            f"the {login} may not write", f"give the {login} write access to the repository, {_OR_STOP}"
        )
    if says(r"\[rejected\].*(?:non-fast-forward|fetch first|already exists)"):
        return refused(
            "the refspec's destination has other commits",
            "merge them into the push branch, or delete that; the tracked branch is never force-pushed",
        )
    if says(r"\[remote rejected\]") and not says(_PASSING):
        return refused("a rule of the server declines it", allow)
    return UnavailableError(f"cannot push {names} to {url}", details=details)
