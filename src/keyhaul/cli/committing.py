"""The options with which `run` commits image updates."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from keyhaul.cli.options import option, together
from keyhaul.images.settings import ImageSettings

_FILE = click.Path(path_type=Path, dir_okay=False)

committing_options: Callable[[Any], Any] = together(
    option("--no-image-automation", is_flag=True, help="Scan no registry, and update no image."),
    option("--git-readonly", is_flag=True, help="Push nothing to Git."),
    option("--git-user", default=ImageSettings.user, metavar="NAME", help="The author of image updates."),
    option("--git-email", default=ImageSettings.email, metavar="ADDRESS", help="That author's address."),
    option("--git-signing-key-file", type=_FILE, help="An OpenPGP or SSH private key that signs them."),
    option("--git-signing-passphrase-file", type=_FILE, help="That key's passphrase."),
)


def take_image_settings(options: dict[str, Any], git_seconds: float) -> ImageSettings:
    key_id = options["git_signing_key"] or ""
    if key_id and options["git_signing_key_file"]:
        raise click.UsageError("--git-signing-key and --git-signing-key-file each name a key; give one")
    if options["git_signing_passphrase_file"] and not (key_id or options["git_signing_key_file"]):
        raise click.UsageError("--git-signing-passphrase-file needs --git-signing-key-file")
    return ImageSettings(
        is_enabled=not options["no_image_automation"],
        is_readonly=options["git_readonly"],
        user=options["git_user"],
        email=options["git_email"],
        signing_key=options["git_signing_key_file"],
        passphrase=options["git_signing_passphrase_file"],
        signing_key_id=key_id,
        keyring=tuple(map(Path, options["git_gpg_key_import"])) if key_id else (),
        git_seconds=git_seconds,
    )
