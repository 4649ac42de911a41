"""The options and steps that `check`, `diff` and `explain` share."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import click
from click.core import ParameterSource

from keyhaul.cli.options import opener_for
from keyhaul.cli.rendering import RenderRequest
from keyhaul.review.rendering import Review


@contextmanager
def review_of(given: RenderRequest, no_keys: bool, namespace: str, *, may_prompt: bool) -> Iterator[Review]:
    """--no-keys overrides KEYHAUL_KEYS, which a hook may inherit."""
    if no_keys and click.get_current_context().get_parameter_source("keys") is ParameterSource.COMMANDLINE:
        raise click.UsageError("--no-keys and --keys exclude each other")
    keys = opener_for(given.keys, given.sops_ignore_mac, may_prompt=may_prompt)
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
