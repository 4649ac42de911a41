import asyncio
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from msgspec import Struct

from keyhaul.agent import deploy_key
from keyhaul.agent.settings import IdentitySettings, deploy_key_secret
from keyhaul.cli.options import cluster_options, option, output_option
from keyhaul.cli.output import print_json, show_problems
from keyhaul.errors import KeyhaulError
from keyhaul.kube.client import connect
from keyhaul.kube.config import load_config
from keyhaul.problems import Problem
from keyhaul.state.settings import SyncName


class _Identity(Struct, rename="camel", kw_only=True):
    """The shape of `-o json`."""

    ok: bool
    secret: str
    public_key: str | None = None
    fingerprint: str | None = None
    errors: list[Problem] = []


def _secret_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?", text):
        raise click.BadParameter(f"{text!r} is not lower-case letters, digits, and inner dashes and dots")
    return text


secret_name_option: Callable[[Any], Any] = option(
    "--k8s-secret-name",
    type=_secret_name,
    metavar="NAME",
    help="The Secret with the SSH deploy key. The default is keyhaul-NAME.identity.",
)


@click.command()
@cluster_options
@secret_name_option
@option("--k8s-secret-data-key", default="identity", metavar="NAME", help="The key's entry in that Secret.")
@option("--fingerprint", is_flag=True, help="Print the key's SHA-256 fingerprint.")
@output_option("text")
def identity(
    name: str,
    state_namespace: str,
    kubeconfig: Path | None,
    context: str | None,
    k8s_secret_name: str | None,
    k8s_secret_data_key: str,
    fingerprint: bool,
    output: str,
) -> None:
    """Print the public half of the agent's SSH deploy key.

    The agent makes the key when it first starts. This command only reads it.
    """
    secret_name = k8s_secret_name or deploy_key_secret(SyncName(name, state_namespace))
    where = IdentitySettings(secret_name, state_namespace, k8s_secret_data_key)

    async def read() -> str:
        async with connect(load_config(kubeconfig, context)) as client:
            return await deploy_key.stored_public_key(client, where)

    try:
        key = asyncio.run(read())
        found = _Identity(
            ok=True, secret=where.secret, public_key=key, fingerprint=deploy_key.fingerprint(key)
        )
    except KeyhaulError as error:
        found = _Identity(ok=False, secret=where.secret, errors=[Problem.of(error)])
    if output == "json":
        print_json(found)
    elif found.ok:
        click.echo(found.fingerprint if fingerprint else found.public_key)
    show_problems("error", found.errors, verbose=False)
    if not found.ok:
        raise click.exceptions.Exit(1)
