import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from keyhaul.apply.fluxd_marks import possible_fluxd
from keyhaul.build.opening import open_source
from keyhaul.build.rendered import Rendered
from keyhaul.cli import terminal
from keyhaul.cli.options import (
    cluster_options,
    dns_label,
    duration,
    key_options,
    opener_for,
    option,
    output_option,
    roll_option,
    source_options,
    together,
)
from keyhaul.cli.output import print_json, print_report, show_problems_of
from keyhaul.cli.rendering import RenderRequest, build_options, lift_lockdown_option, take_request
from keyhaul.cli.signatures import signature_options, take_signatures
from keyhaul.errors import KeyhaulError
from keyhaul.kube.config import ClusterConfig, load_config
from keyhaul.problems import Problem
from keyhaul.state.report import ClusterName, Report
from keyhaul.state.settings import SignatureSettings, SyncName, SyncSettings
from keyhaul.tree.tenants import ClusterQueries
from keyhaul.tree.whole import render_whole

sync_options: Callable[[Any], Any] = together(
    source_options,
    key_options,
    build_options,
    option("--dry-run", is_flag=True, help="Have the API server try everything and store nothing."),
    option("--wait", is_flag=True, help="Wait for workloads, Jobs and Ready conditions."),
    option(
        "--prune", is_flag=True, help="Delete what this sync applied earlier and SOURCE no longer declares."
    ),
    option("--allow-mass-prune", is_flag=True, help="With --prune, also delete what is held back as risky."),
    option("--adopt", is_flag=True, help="Take over objects, or an inventory, that something else owns."),
    roll_option,
    lift_lockdown_option,
    option(
        "--timeout", default="5m", type=duration, metavar="DURATION", help="For the Lease, and for --wait."
    ),
    option("-n", "--namespace", type=dns_label, metavar="NAME", help="For objects that name none."),
    signature_options,
    cluster_options,
)


@click.command()
@sync_options
@output_option("text")
def sync(
    name: str, state_namespace: str, kubeconfig: Path | None, context: str | None, output: str, **options: Any
) -> None:
    """Make the cluster equal to SOURCE, once.

    SOURCE is a folder (default .), a Git URL or an oci:// address.
    """
    request, signatures = take_request(options), take_signatures(options)
    settings = SyncSettings(
        SyncName(name, state_namespace),
        delegate_releases=request.delegates_releases,
        fluxd=possible_fluxd(request.source, request.ref, request.paths),
        **options,
    )
    cluster = None
    try:
        config = load_config(kubeconfig, context)
        cluster = ClusterName.of(config)
        if output == "text":  # first, while there is time to interrupt a sync of the wrong one
            click.echo(terminal.plain(f"Cluster: {cluster}") + "\n")
        with terminal.progress():
            report = _sync_once(request, signatures, config, settings)
    except KeyhaulError as error:
        report = Report(name=name, cluster=cluster, dry_run=settings.dry_run, errors=[Problem.of(error)])
    if output == "json":
        print_json(report)
        show_problems_of(report, request.verbose)
    else:
        print_report(report, request.verbose)
    if not report.ok:
        raise click.exceptions.Exit(1)


def _sync_once(
    request: RenderRequest, signatures: SignatureSettings, config: ClusterConfig, settings: SyncSettings
) -> Report:
    with opener_for(request.keys, request.sops_ignore_mac) as opener:
        how, namespace = request.settings, settings.namespace or config.namespace
        snapshot = open_source(
            request.source, request.ref, git_seconds=how.fetch_seconds, offline=how.offline
        )

        from keyhaul.engine import sync as engine
        from keyhaul.engine.admission import Candidate

        def render(cluster: ClusterQueries) -> Rendered:
            follows = not request.no_follow
            return render_whole(
                snapshot, opener, request.paths, how, follows=follows, namespace=namespace, cluster=cluster
            )

        return asyncio.run(engine.sync(render, config, settings, Candidate(snapshot, signatures, how)))
