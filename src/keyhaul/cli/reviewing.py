"""The options and steps that `check`, `diff` and `explain` share."""

from contextlib import AbstractContextManager

import click
from click.core import ParameterSource

from keyhaul.api import reviewing
from keyhaul.cli.rendering import RenderRequest
from keyhaul.review.rendering import Review


def refuse_keys_with(no_keys: bool) -> None:
    """--no-keys overrides KEYHAUL_KEYS, which a hook may inherit."""
    if no_keys and click.get_current_context().get_parameter_source("keys") is ParameterSource.COMMANDLINE:
        raise click.UsageError("--no-keys and --keys exclude each other")


def review_of(
    given: RenderRequest, no_keys: bool, namespace: str, *, may_prompt: bool
) -> AbstractContextManager[Review]:
    refuse_keys_with(no_keys)
    return reviewing.review_of(given, no_keys, namespace, may_prompt=may_prompt)
