from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import click

from keyhaul.authoring.rekey.rekey import KeyChange, Rekey, RekeyReport
from keyhaul.cli import terminal
from keyhaul.cli.options import config_option, key_options, opener_for, option, output_option
from keyhaul.cli.output import failure_as_json, print_json, print_table, show_problems
from keyhaul.secrets.keys.provider import abbreviate

_FILES_OF_A_KIND = 15


@click.command()
@click.argument("target", metavar="[DIR]", default=".", type=click.Path(path_type=Path, readable=False))
@config_option
@option("--rotate", is_flag=True, help="Give every file a new data key.")
@option("--dry-run", is_flag=True, help="Open and wrap everything, but write nothing.")
@click.option("-y", "--yes", is_flag=True, help="Go on even if none of your keys would open the new files.")
@option("-v", "--verbose", is_flag=True, help="List every file.")
@output_option("text")
@key_options
def rekey(
    target: Path,
    config: Path | None,
    rotate: bool,
    dry_run: bool,
    yes: bool,
    verbose: bool,
    output: str,
    keys: tuple[Path, ...],
    sops_ignore_mac: bool,
) -> None:
    """Give every SOPS file the keys that .sops.yaml names.

    A file that loses a recipient gets a new data key. DIR may also be one file. Exits 1 if a file
    that should be re-keyed was not.
    """
    with failure_as_json(output), terminal.progress(), opener_for(keys, sops_ignore_mac) as opener:
        plan = Rekey(target, opener, config=config, rotate=rotate)
    if dry_run:
        report = plan.preview()
    else:
        # Asked before the progress line starts again, which would erase the question.
        agreed = yes or _agrees(plan.locked_out)
        with terminal.progress():
            report = plan.write(may_lock_out=agreed)
    if output == "json":
        print_json(report)
        _show_problems(report, verbose)
    else:
        _print(report, verbose)
    if not report.ok:
        raise click.exceptions.Exit(1)


def _agrees(files: list[str]) -> bool:
    if not files or not terminal.has_terminal():
        return False
    terminal.show_problem("warning", "none of your keys would open these files afterwards", _some(files))
    return click.confirm("Lock yourself out?", err=True)


def _some(files: list[str], everything: bool = False) -> list[str]:
    more = len(files) - _FILES_OF_A_KIND
    return files if everything or more <= 1 else [*files[:_FILES_OF_A_KIND], f"and {more} more"]


def _print(report: RekeyReport, verbose: bool) -> None:
    shown = [each for each in report.changes if each.written or report.dry_run]
    by_story: dict[str, list[str]] = defaultdict(list)
    for change in shown:
        by_story[", ".join(_story(change))].append(change.file)
    if verbose:
        by_story["none"] = report.unchanged
    rows = [(file, story) for story, files in by_story.items() for file in _some(files, verbose)]
    print_table(("FILE", "CHANGE"), rows)
    print_table(("PASSED OVER", "BECAUSE"), [(each.file, each.reason) for each in report.skipped])
    _show_problems(report, verbose)
    verdict = ("Dry run" if report.dry_run else "Done") if report.ok else "Failed"
    counts = [f"{len(shown)} {'to re-key' if report.dry_run else 're-keyed'}"]
    if not report.ok and not report.dry_run and not shown:
        counts = ["no file was changed"]
    counts += [f"{len(report.unchanged)} already in line", f"{len(report.skipped)} passed over"]
    click.echo(f"{click.style(verdict, fg='green' if report.ok else 'red', bold=True)}: {', '.join(counts)}")
    if report.reminder:
        click.echo(report.reminder)


def _show_problems(report: RekeyReport, verbose: bool) -> None:
    show_problems("warning", report.warnings, verbose)
    show_problems("error", report.errors, verbose=True)


def _story(change: KeyChange) -> Iterator[str]:
    for sign, keys in (("+", change.added), ("-", change.removed)):
        for provider, _, name in (key.partition(" ") for key in keys):
            yield f"{sign}{provider} {abbreviate(name)}"
    if change.regrouped:
        yield "new groups or threshold"
    if change.new_data_key:
        yield "new data key"
    if change.locks_out:
        yield "locks you out"
