import asyncio
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from keyhaul.build.opening import open_source
from keyhaul.cli import terminal
from keyhaul.cli.options import key_options, option, output_option, source_options
from keyhaul.cli.output import failure_as_json, print_json, print_table, show_problems
from keyhaul.cli.rendering import RenderRequest, build_options, namespace_option
from keyhaul.images.automation import Scene
from keyhaul.images.fluxd_settings import FluxdImages
from keyhaul.images.listing import ListedImage, Listing, list_images
from keyhaul.images.settings import ImageSettings
from keyhaul.programs.threads import in_thread
from keyhaul.secrets.replacing import replace_file
from keyhaul.source.snapshot import Snapshot
from keyhaul.tree.tenants import ClusterQueries


@click.command()
@source_options
@key_options
@build_options
@namespace_option
@option("--write", is_flag=True, help="Edit the files of SOURCE, which must be a folder. Commits nothing.")
@option("--fluxd", is_flag=True, help="Act on the annotations of Flux v1, which are otherwise only listed.")
@option(
    "--kubeconfig",
    type=click.Path(path_type=Path),
    help="With this or --context, take missing pull secrets from that cluster.",
)
@option("--context", metavar="NAME", help="The kubeconfig's context.")
@option("--show-secrets", is_flag=True, help="Show an image that is stored encrypted.")
@output_option("text")
def images(
    write: bool,
    fluxd: bool,
    namespace: str,
    kubeconfig: Path | None,
    context: str | None,
    show_secrets: bool,
    output: str,
    **options: Any,
) -> None:
    """List each automated image: current, newest allowed, and why others were passed over.

    SOURCE is a folder (default .), a Git URL or an oci:// artifact. It asks the registries.
    """
    request = RenderRequest(**options)
    if request.offline:
        raise click.UsageError("--offline leaves no registry to ask")
    if write and (request.ref or not Path(request.source).is_dir()):
        raise click.UsageError("--write edits a work tree: give a folder as SOURCE, and no --ref")

    def write_files(edited: Snapshot, files: dict[str, bytes]) -> Snapshot:
        _replace(Path(request.source), edited, files)
        return open_source(request.source, None, git_seconds=request.git_timeout)

    with failure_as_json(output), terminal.progress(), request.render(namespace) as rendered:

        def work(cluster: ClusterQueries | None) -> Listing:
            settings = ImageSettings(fluxd=FluxdImages(is_in_charge=fluxd))
            scene = Scene(rendered, settings, namespace, cluster, commits=False)
            return list_images(
                scene,
                write_files if write else None,
                shows_secrets=show_secrets,
            )

        listing = (
            asyncio.run(_with_cluster(kubeconfig, context, work)) if kubeconfig or context else work(None)
        )
    if output == "json":
        print_json(listing)
    else:
        _print(listing)
    show_problems("error", listing.errors, request.verbose)
    if not listing.ok:
        raise click.exceptions.Exit(1)


def _replace(folder: Path, edited: Snapshot, files: dict[str, bytes]) -> None:
    """Registries are slow, and what was saved since `edited` was read must not be overwritten."""
    from keyhaul.authoring.on_disk import check_unchanged, locked

    before = {name: edited.content(name) if edited.kind(name) else None for name in files}
    for name, old in before.items():
        check_unchanged(folder / name, old)
    for name, old in before.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        with locked(path):
            check_unchanged(path, old)
            replace_file(path, files[name], keep_mode=True)


async def _with_cluster(
    kubeconfig: Path | None, context: str | None, work: Callable[[ClusterQueries], Listing]
) -> Listing:
    from keyhaul.engine.reader import ClusterReader
    from keyhaul.kube.client import connect
    from keyhaul.kube.config import load_config
    from keyhaul.state.settings import SyncName, SyncSettings

    async with connect(load_config(kubeconfig, context)) as client:
        reader = ClusterReader(client, SyncSettings(SyncName()), is_preview=True)
        return await in_thread(lambda: work(reader))


def _print(listing: Listing) -> None:
    print_table(("STATE", "CURRENT", "NEWEST", "WHERE", "POLICY"), map(_row, listing.images))
    reasons = {each.policy: each.passed_over for each in listing.images}
    print_table(
        ("POLICY", "TAGS", "PASSED OVER", "SUCH AS"),
        (
            (policy, str(each.tags), each.reason, ", ".join(each.examples))
            for policy, passed in reasons.items()
            for each in passed
        ),
    )
    states = Counter(each.state for each in listing.images)
    terminal.say(", ".join(f"{count} {state}" for state, count in states.items()) or "No image is automated")


def _row(image: ListedImage) -> tuple[str, ...]:
    where = f"{image.file}:{image.line}" if image.line else image.file
    policy = f"{image.policy} ({image.reason})" if image.reason else image.policy
    return image.state, image.current, image.newest or "-", where, policy
