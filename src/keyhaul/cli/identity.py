import asyncio
from pathlib import Path

import click

from keyhaul.agent import identity as deploy_key
from keyhaul.agent.settings import IdentitySettings
from keyhaul.cli.options import cluster_options, dns_label, option, output_option
from keyhaul.cli.output import print_json
from keyhaul.kube.client import connect
from keyhaul.kube.config import load_config
from keyhaul.sync.settings import SyncName


@click.command()
@cluster_options
@option("--k8s-secret-name", metavar="NAME", help="The key's Secret. The default is keyhaul-NAME.identity.")
@option("--k8s-secret-data-key", default="identity", metavar="NAME", help="The key's entry in that Secret.")
# No variable: KEYHAUL_NAMESPACE means the namespace for objects that name none.
@click.option("-n", "--namespace", type=dns_label, metavar="NAME", help="The Secret's, if not the state's.")
@option("--fingerprint", is_flag=True, help="Print the key's SHA-256 fingerprint.")
@output_option("text")
def identity(
    name: str,
    state_namespace: str,
    kubeconfig: Path | None,
    context: str | None,
    k8s_secret_name: str | None,
    k8s_secret_data_key: str,
    namespace: str | None,
    fingerprint: bool,
    output: str,
) -> None:
    """Print the public half of the agent's SSH deploy key.

    The agent makes the key when it first starts. This command only reads it.
    """
    where = IdentitySettings(
        k8s_secret_name or f"{SyncName(name, state_namespace).object_name}.identity",
        namespace or state_namespace,
        k8s_secret_data_key,
    )

    async def read() -> str:
        async with connect(load_config(kubeconfig, context)) as client:
            return await deploy_key.stored_public_key(client, where)

    public = asyncio.run(read())
    digest = deploy_key.fingerprint(public)
    if output == "json":
        secret = f"{where.secret_namespace}/{where.secret_name}"
        print_json({"publicKey": public, "fingerprint": digest, "secret": secret})
    else:
        click.echo(digest if fingerprint else public)
