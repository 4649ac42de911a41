"""The options with which `sync`, `diff` and `run` require signed commits."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import click

from keyhaul.cli.options import option, together
from keyhaul.cli.pflag import comma_separated
from keyhaul.state.settings import SignatureMode, SignatureSettings

_FILE = click.Path(path_type=Path, dir_okay=False)

signature_options: Callable[[Any], Any] = together(
    option(
        "--git-verify-signatures-mode",
        type=click.Choice(get_args(SignatureMode)),
        help="Which commits must be signed. Default: for run none, else what the sync last required.",
    ),
    option(
        "--git-gpg-key-import",
        multiple=True,
        callback=comma_separated,
        metavar="PATH",
        help="OpenPGP keys that may sign commits. Repeatable.",
    ),
    option("--allowed-signers", type=_FILE, help="SSH keys that may sign commits."),
    option("--revoked-keys", type=_FILE, help="SSH keys that no longer may."),
)


def take_signatures(options: dict[str, Any], default_mode: SignatureMode | None = None) -> SignatureSettings:
    return SignatureSettings(
        options.pop("git_verify_signatures_mode") or default_mode,
        tuple(map(Path, options.pop("git_gpg_key_import"))),
        options.pop("allowed_signers"),
        options.pop("revoked_keys"),
    )
