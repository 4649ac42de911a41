from pathlib import Path

import click

from keyhaul.cli import terminal
from keyhaul.cli.options import key_options, opener_for, option
from keyhaul.cli.output import show_problems
from keyhaul.plugins.argocd import PluginApplication, output_for
from keyhaul.plugins.discovery import find_encrypted
from keyhaul.problems import Problem
from keyhaul.secrets.files import Files


@click.group()
def argocd() -> None:
    """Act as an Argo CD plugin. Run it in the application's folder."""


@argocd.command()
def discover() -> None:
    """Print the name of an encrypted file, if the application has one."""
    application = PluginApplication.from_environment()
    with opener_for((), False) as opener:
        if found := find_encrypted(Files(application.snapshot, opener), application.folder):
            click.echo(terminal.plain(found))


@argocd.command()
@key_options
@option("--manifest-generation", is_flag=True, help="Allow the commands in .flux.yaml to run.")
def generate(keys: tuple[Path, ...], sops_ignore_mac: bool, manifest_generation: bool) -> None:
    """Print the application's objects in plaintext. If any part fails, print nothing."""
    application = PluginApplication.from_environment()
    with (
        terminal.progress(),
        opener_for(keys, sops_ignore_mac or application.is_on("sops-ignore-mac")) as opener,
    ):
        rendered = application.render(opener, manifest_generation)
    show_problems("warning", [Problem.of(warning) for warning in rendered.warnings], verbose=False)
    show_problems("error", [Problem.of(error) for error in rendered.errors], verbose=False)
    click.echo(output_for(rendered), nl=False)
    if rendered.errors:
        raise click.exceptions.Exit(1)
