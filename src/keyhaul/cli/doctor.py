from pathlib import Path

import click

from keyhaul.cli import terminal
from keyhaul.cli.options import (
    cluster_options,
    key_options,
    opener_for,
    option,
    output_option,
    source_options,
)
from keyhaul.cli.output import print_json, show_problems
from keyhaul.doctor.cluster import ClusterChoice
from keyhaul.doctor.diagnose import SourceChoice, diagnose
from keyhaul.doctor.findings import Check, CheckStatus, Diagnosis, KeyFinding
from keyhaul.errors import KeyhaulError
from keyhaul.problems import Problem

_FILES_SHOWN = 3
_COLOURS = {CheckStatus.OK: "green", CheckStatus.FAILED: "red", CheckStatus.NOT_NEEDED: "yellow"}


@click.command()
@source_options
@key_options
@cluster_options
@option("--no-cluster", is_flag=True, help="Do not check the cluster.")
@output_option("text")
def doctor(
    source: str,
    ref: str | None,
    paths: tuple[str, ...],
    git_timeout: float,
    verbose: bool,
    keys: tuple[Path, ...],
    kubeconfig: Path | None,
    context: str | None,
    state_namespace: str,
    no_cluster: bool,
    output: str,
    **_: object,  # accepted, so that the options of a sync can be pasted here
) -> None:
    """Try the cluster, and each key and program that SOURCE needs.

    SOURCE is a folder (default .), a Git URL or an oci:// address.
    Exits 1 only if something that is needed fails.
    """
    cluster = None if no_cluster else ClusterChoice(kubeconfig, context, state_namespace)
    try:
        with terminal.progress(), opener_for(keys, ignore_mac=False, may_prompt=False) as opener:
            found = diagnose(SourceChoice(source, ref, paths, git_timeout), opener, cluster)
    except KeyhaulError as error:  # of --keys
        found = Diagnosis(errors=[Problem.of(error)])
    if output == "json":
        print_json(found)
    else:
        for key in found.keys:
            _print_key(key, verbose)
        for check in found.checks:
            _print_check(check)
    show_problems("warning", found.warnings, verbose)
    show_problems("error", found.errors, verbose)
    if output != "json":
        _print_verdict(found)
    if not found.ok:
        raise click.exceptions.Exit(1)


def _print_key(key: KeyFinding, verbose: bool) -> None:
    _headline(key.status, f"{key.provider} {key.key}")
    shown = key.files if verbose else key.files[:_FILES_SHOWN]
    _fact("files", f"{len(key.files)}: {', '.join(shown)}{', …' * (len(shown) < len(key.files))}")
    _fact("role", key.role)
    _fact("profile", key.profile)
    _fact("context", key.context)
    _fact("credential", key.credential)
    _fact("time", f"{key.seconds:.2f} s")
    for step in key.steps:
        _fact("", f"{step.seconds:.2f} s for {step.name}")
    _fact("problem", key.reason)
    _fact("fix", key.hint)
    click.echo()


def _print_check(check: Check) -> None:
    _headline(check.status, f"{check.name}: {check.detail} ({check.seconds:.2f} s)")
    _fact("fix", check.hint)


def _headline(status: CheckStatus, text: str) -> None:
    label = click.style(f"{status.replace('-', ' '):<12}", fg=_COLOURS[status], bold=True)
    click.echo(label + terminal.plain(text))


def _fact(label: str, text: str | None) -> None:
    for line in (text or "").split("\n") if label == "fix" else [text]:
        if line:
            click.echo(f"{'':<12}{label:<12}{terminal.plain(line)}")


def _print_verdict(found: Diagnosis) -> None:
    encrypted = len({file for key in found.keys for file in key.files})
    parts = [f"{encrypted - len(found.unopened_files)} of {encrypted} encrypted files have a working key"]
    parts += [f"{check.name} failed" for check in found.checks if check.status is CheckStatus.FAILED]
    parts += [f"{len(found.errors)} could not be read"] if found.errors else []
    verdict = click.style("Ready" if found.ok else "Not ready", fg="green" if found.ok else "red", bold=True)
    click.echo(f"\n{verdict}: {terminal.plain(', '.join(parts))}")
