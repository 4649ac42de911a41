import asyncio
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from keyhaul.cli import terminal
from keyhaul.cli.options import cluster_options, dns_label, option, output_option
from keyhaul.cli.output import failure_as_json, print_json, print_table, show_problems
from keyhaul.errors import InputError, KeyhaulError
from keyhaul.kube.config import is_configured, load_config
from keyhaul.secrets.keys.provider import abbreviate
from keyhaul.state.settings import SyncName

if TYPE_CHECKING:
    from keyhaul.install.request import Request
    from keyhaul.install.result import Installed

_FILE = click.Path(path_type=Path, readable=False, allow_dash=True, dir_okay=True)


@click.command()
@click.argument("source")
@option("--image", required=True, metavar="IMAGE", help="keyhaul's image, with a tag or a digest.")
@option("--ref", metavar="REF", help="The branch, tag or commit.")
@option(
    "--path",
    "paths",
    multiple=True,
    type=click.Path(readable=False),
    help="A folder inside the source. Repeatable.",
)
# No variable stands for a secret here: one that is set for other commands must not send it to a cluster.
@click.option("--keys", multiple=True, type=_FILE, help="A key file to give the cluster. Repeatable.")
@click.option(
    "--recipient",
    "recipients",
    multiple=True,
    metavar="KEY",
    help="Of a file with several age keys, give the one with this public key. Repeatable.",
)
@option("--known-hosts", type=_FILE, help="The SSH host keys to trust. The default is yours for that host.")
@click.option(
    "--git-token-file", "token_file", type=_FILE, help="For HTTPS: a token or password. - is stdin."
)
@click.option("--git-username", "username", metavar="NAME", help="The token's user. The default is git.")
@option("--git-ca-file", "authority_file", type=_FILE, help="For HTTPS: a certificate authority to trust.")
@click.option(
    "--prune/--no-prune", default=None, envvar="KEYHAUL_PRUNE", help="Delete what has left the repository."
)
@option(
    "-n",
    "--namespace",
    "default_namespace",
    type=dns_label,
    metavar="NAME",
    help="For objects that name none.",
)
@option("--chart-values", multiple=True, type=_FILE, help="A file of values for the chart. Repeatable.")
@option("--chart-set", multiple=True, metavar="KEY=YAML", help="One value, such as replicas=1. Repeatable.")
@option("--reset-values", is_flag=True, help="Start from the chart's defaults, not from what is installed.")
@option("--no-check", is_flag=True, help="Do not fetch the repository to try the paths and keys.")
@option("--export", is_flag=True, help="Print the manifests for Git, with no Secret, and change nothing.")
@option("--dry-run", is_flag=True, help="Show what would change.")
@cluster_options
@output_option("text")
def install(
    name: str,
    state_namespace: str,
    kubeconfig: Path | None,
    context: str | None,
    chart_values: tuple[Path, ...],
    chart_set: tuple[str, ...],
    export: bool,
    dry_run: bool,
    output: str,
    **options: Any,
) -> None:
    """Put the agent into a cluster, to follow the Git URL SOURCE.

    It runs in --state-namespace. A later call changes only the options that it gives, and never replaces
    or removes a key.
    """
    from keyhaul.install import installer, values
    from keyhaul.install.request import Request

    files = [
        *options["keys"],
        *chart_values,
        *map(options.get, ("known_hosts", "token_file", "authority_file")),
    ]
    if files.count(Path("-")) > 1:
        raise click.UsageError("only one option can read standard input")
    with failure_as_json(output):
        given = (*map(values.from_file, chart_values), *map(values.from_setting, chart_set))
        sync = SyncName(name, state_namespace)
        request = Request(name=sync, chart_values=given, check_arguments=_check_arguments, **options)
        if export:
            _export(request, kubeconfig, context, output)
            return
        config = load_config(kubeconfig, context)
        if output == "text":
            click.echo(terminal.plain(f"Cluster {config.server}, context {config.context or 'none'}") + "\n")
        with terminal.progress():
            done = asyncio.run(installer.install(request, config, dry_run=dry_run))
    if output == "json":
        print_json(done)
    else:
        _print(done, request, kubeconfig, context)
    show_problems("warning", done.warnings, verbose=True)


def _check_arguments(arguments: list[str]) -> None:
    """Otherwise the pods would crash at their start. What depends on the pod's files is not judged."""
    from keyhaul.cli.run import run

    try:
        run.make_context("run", list(arguments), help_option_names=[]).close()
    except click.UsageError as error:
        if isinstance(error, click.BadParameter) and (param := error.param):
            is_given = any(word.partition("=")[0] in param.opts for word in arguments)
            if not is_given or isinstance(param.type, click.Path) or "DIR" in (param.metavar or ""):
                return
        raise InputError(
            "the agent would refuse its arguments",
            details=[error.format_message()],
            hint="check extraArgs against `keyhaul run --help`",
        ) from None


def _export(request: "Request", kubeconfig: Path | None, context: str | None, output: str) -> None:
    from keyhaul.install import installer
    from keyhaul.yamlio.objects import dump_yaml

    has_cluster = not request.reset_values and (context or is_configured(kubeconfig))
    try:
        config = load_config(kubeconfig, context) if has_cluster else None
        exported = asyncio.run(installer.export(request, config))
    except KeyhaulError as error:
        if has_cluster and (error.temporary or error.code in ("rejected", "owned-elsewhere")):
            error.hint = "--export starts from the installed values; with --reset-values it needs no cluster"
        raise
    if output == "json":
        print_json(exported)
    else:
        click.echo(dump_yaml(exported.manifests), nl=False)
    if exported.values_from:
        terminal.say(terminal.plain(f"Started from the values that are installed at {exported.values_from}"))
    show_problems("warning", exported.warnings, verbose=True)


def _print(done: "Installed", request: "Request", kubeconfig: Path | None, context: str | None) -> None:
    print_table(
        ("RESULT", "OBJECT"),
        [
            (each.action, "/".join(filter(None, (each.kind, each.namespace, each.name))))
            for each in done.objects
        ],
    )
    print_table(
        ("RESULT", "KEY", "ENTRY", "FROM"),
        [(each.action, abbreviate(each.public_key or ""), each.entry, each.file) for each in done.keys],
    )
    if done.deploy_key:
        click.echo("Give the Git server this deploy key. The agent retries until it is let in.")
        click.echo(f"\n{done.deploy_key}\n")
    if done.dry_run:
        click.echo("Dry run: nothing was changed.")
        return
    default = SyncName()
    where = {
        "--name": request.name.name != default.name and request.name.name,
        "--state-namespace": request.namespace != default.state_namespace and request.namespace,
        "--kubeconfig": kubeconfig,
        "--context": context,
    }
    status = shlex.join(["keyhaul", "status", *(f"{flag}={value}" for flag, value in where.items() if value)])
    click.echo(terminal.plain(f"Installed. Once its pods have started, `{status}` shows the sync."))
