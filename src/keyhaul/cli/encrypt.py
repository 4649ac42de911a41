import sys
from pathlib import Path
from typing import Any

import click

from keyhaul.cli import terminal
from keyhaul.cli.options import config_option, key_options, opener_for, option, together, without
from keyhaul.cli.terminal import show_warnings
from keyhaul.secrets.sops.container import Format
from keyhaul.secrets.sops.selection import RULE_NAMES
from keyhaul.secrets.standalone import STDIN, read_named

_KEY_FLAGS = {
    "age": (("-a", "--age"), "SOPS_AGE_RECIPIENTS", "age or SSH public keys"),
    "pgp": (("-p", "--pgp"), "SOPS_PGP_FP", "OpenPGP fingerprints"),
    "kms": (("-k", "--kms"), "SOPS_KMS_ARN", "AWS KMS ARNs"),
    "gcp_kms": (("--gcp-kms",), "SOPS_GCP_KMS_IDS", "GCP KMS resource IDs"),
    "azure_kv": (("--azure-kv",), "SOPS_AZURE_KEYVAULT_URLS", "Azure Key Vault key URLs"),
    "hc_vault": (("--hc-vault-transit",), "SOPS_VAULT_URIS", "Vault transit key URLs"),
}
_SELECTED = {
    "suffix": "keys that end in this",
    "regex": "keys that match",
    "comment_regex": "comments that match",
}


def _key_flag(provider: str) -> Any:
    names, variable, what = _KEY_FLAGS[provider]
    own = "KEYHAUL" + names[-1][1:].replace("-", "_").upper()
    text = f"{what}, with commas between. Also {variable}."
    return click.option(*names, provider, envvar=[own, variable], multiple=True, type=_Whole(), help=text)


class _Whole(click.types.StringParamType):
    """Spaces in a variable do not separate keys: an SSH key has some."""

    name = "keys"
    envvar_list_splitter = ","


def _selection_flag(name: str) -> Any:
    effect, _, by = name.partition("_")
    verb = "Encrypt only" if effect == "encrypted" else "Leave in clear"
    return option(f"--{name.replace('_', '-')}", help=f"{verb} what is below {_SELECTED[by]}.")


@without("sops_ignore_mac")
@click.command()
@click.argument("file", type=click.Path(path_type=Path, allow_dash=True, readable=False))
@click.option("-i", "--in-place", is_flag=True, help="Replace the file instead of printing.")
@option(
    "--filename-override",
    type=click.Path(path_type=Path, readable=False),
    help="The name that chooses format and rule.",
)
@option(
    "--input-type",
    type=click.Choice([each.value for each in Format]),
    help="The format, if the name does not give it.",
)
@config_option
@together(*map(_key_flag, _KEY_FLAGS))
@option("--encryption-context", metavar="KEY:VALUE,…", help="For AWS KMS keys.")
@option("--aws-profile", metavar="NAME", help="For AWS KMS keys. It is recorded in the file.")
@option(
    "--shamir-secret-sharing-threshold",
    "threshold",
    type=int,
    help="How many key groups it takes to decrypt.",
)
@together(*map(_selection_flag, RULE_NAMES))
@option("--mac-only-encrypted", is_flag=True, help="Let clear values change without breaking the MAC.")
@option("--allow-clear", is_flag=True, help="Accept a file in which a secret may stay in clear.")
@key_options
def encrypt(file: Path, in_place: bool, filename_override: Path | None, **given: Any) -> None:
    """Encrypt a YAML, JSON, dotenv, INI or other file as sops does.

    Keys and the choice of values come from .sops.yaml, unless options give them. FILE may be - for
    standard input, with --filename-override.
    """
    from keyhaul.authoring.encrypt.encrypt import encrypt_content, encrypt_in_place
    from keyhaul.authoring.encrypt.settings import Flags

    if file == STDIN and in_place:
        raise click.UsageError("standard input cannot be encrypted in place")
    if file == STDIN and not filename_override:
        raise click.UsageError("standard input needs --filename-override, which chooses format and rule")
    name = filename_override or file
    flags = Flags(
        keys={provider: ",".join(given[provider]) for provider in _KEY_FLAGS},
        selections={rule: given[rule] or "" for rule in RULE_NAMES},
        encryption_context=given["encryption_context"] or "",
        aws_profile=given["aws_profile"] or "",
        threshold=given["threshold"] or 0,
        mac_only_encrypted=given["mac_only_encrypted"],
        config=given["config"],
        format=Format(given["input_type"]) if given["input_type"] else None,
        allow_clear=given["allow_clear"],
    )
    data = b"" if in_place else read_named(file)
    with terminal.progress(), opener_for(given["keys"], ignore_mac=False) as opener:
        if in_place:
            encrypted = encrypt_in_place(file, name, flags, opener.keyring)
        else:
            encrypted = encrypt_content(data, name, flags, opener.keyring)
    show_warnings((*encrypted.warnings, *opener.keyring.warnings))
    if in_place and encrypted.warnings:
        terminal.say("The file was encrypted all the same. Change its text with `keyhaul edit`.")
    elif not in_place:
        sys.stdout.buffer.write(encrypted.data)
        sys.stdout.buffer.flush()
