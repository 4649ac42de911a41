import asyncio
from contextlib import ExitStack
from pathlib import Path

import click

from keyhaul.cli import terminal
from keyhaul.cli.output import print_report, print_table
from keyhaul.demo import KEYS, example, rotate_password, secrets_in_cluster
from keyhaul.dialects.paths import render
from keyhaul.engine.sync import sync
from keyhaul.kube.config import ClusterConfig, load_config
from keyhaul.kube.sandbox import sandbox
from keyhaul.programs.catalog import find
from keyhaul.secrets.keys.keyfiles import KeyFile
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.opener import Opener
from keyhaul.source.folder import FolderSnapshot
from keyhaul.state.settings import SyncName, SyncSettings


@click.command()
def demo() -> None:
    """Sync an encrypted example into a throwaway local API server.

    It touches no cluster of yours. Programs that are missing are fetched from conda-forge.
    """
    with ExitStack() as stack:
        _heading("Starting a throwaway Kubernetes API server")
        with terminal.progress():
            for program in ("kustomize", "helm"):
                find(program, install_missing=True)
            config = load_config(stack.enter_context(sandbox()).kubeconfig)
        repository = stack.enter_context(example())
        _heading("Syncing the example repository")
        _sync_and_show(repository, config)
        _heading("Changing the database password in its encrypted file, and syncing again")
        rotate_password(repository)
        _sync_and_show(repository, config)
    click.echo("Next: run `keyhaul sandbox`, then `keyhaul sync YOUR_FOLDER --keys YOUR_KEY` against it.")


def _heading(text: str) -> None:
    click.secho(f"==> {text}\n", bold=True, fg="blue")


def _sync_and_show(repository: Path, config: ClusterConfig) -> None:
    with terminal.progress(), Keyring([KEYS]) as keyring:
        keyring.files = [KeyFile(Path(file.origin).name, file.data) for file in keyring.files]  # short names
        snapshot, settings = FolderSnapshot(repository), SyncSettings(SyncName(), prune=True)
        report = asyncio.run(sync(lambda _: render(snapshot, Opener(keyring)), config, settings))
    print_report(report, verbose=False)
    if not report.ok:
        raise click.exceptions.Exit(1)
    click.echo()
    print_table(
        ("SECRET", "KEY", "VALUE READ BACK FROM THE CLUSTER"), asyncio.run(secrets_in_cluster(config))
    )
