"""How `check`, `diff` and `explain` read a source."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from keyhaul.api.request import Request
from keyhaul.review.rendering import Review


@contextmanager
def review_of(given: Request, no_keys: bool, namespace: str, *, may_prompt: bool) -> Iterator[Review]:
    keys = given.caller.opener(given.keys, given.sops_ignore_mac, may_prompt=may_prompt)
    with nullcontext() if no_keys else keys as opener:
        yield Review(
            opener.keyring if opener else None,
            given.paths,
            given.settings,
            follows=not given.no_follow,
            namespace=namespace,
            ignore_mac=given.sops_ignore_mac,
            delegates_releases=given.delegates_releases,
        )
