from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from keyhaul.cli import terminal
from keyhaul.cli.options import key_options, opener_for, option, output_option, without
from keyhaul.cli.output import failure_as_json, print_json, print_table, show_problems
from keyhaul.secrets.keys.provider import abbreviate

if TYPE_CHECKING:
    from keyhaul.review.access.result import AccessReport, ExposedValue, Reader, Unknown, ValueInUse

_OF_A_KIND = 15
_BECAUSE = {
    "recipient": "encrypted to the key",
    "data-key": "under a data key that it had",
    "git-crypt": "under a git-crypt key that it had",
    "clear": "in clear",
}


def _value_glob(text: str) -> str:
    if ":" not in text:
        raise click.BadParameter("write FILE:KEYPATH, such as '*:stringData.username'")
    return text


@without("sops_ignore_mac")
@click.command()
@click.argument("target", metavar="[DIR]", default=".", type=click.Path(path_type=Path, readable=False))
@click.option(
    "--key",
    "asked",
    multiple=True,
    metavar="KEY",
    help="A public key, an OpenPGP ID, or a name from .sops.yaml. Repeat it for all of one person's keys.",
)
@option(
    "--not-secret",
    multiple=True,
    type=_value_glob,
    metavar="FILE:KEYPATH",
    help="Values that need no change, as a glob. Repeatable.",
)
@option(
    "--accept-unknown",
    multiple=True,
    metavar="FILE[@COMMIT]",
    help="Versions that cannot be read and that you have judged yourself, as a glob. Repeatable.",
)
@option("-v", "--verbose", is_flag=True, help="List every file, value and unknown version.")
@output_option("text")
@key_options
def access(
    target: Path,
    asked: tuple[str, ...],
    not_secret: tuple[str, ...],
    accept_unknown: tuple[str, ...],
    verbose: bool,
    output: str,
    keys: tuple[Path, ...],
) -> None:
    """Show who can read what, and what a leaver still knows.

    With --key, list the values in use that the key could ever read, and exit 1 until there are none and
    nothing is unknown. Your own keys (--keys) open the history. No value is printed.
    """
    from keyhaul.review.access.access import Question
    from keyhaul.review.access.access import access as find_access

    with failure_as_json(output), terminal.progress(), opener_for(keys, False) as opener:
        report = find_access(target, opener, Question(asked, not_secret, accept_unknown))
    if output == "json":
        print_json(report)
    elif asked:
        _print_exposed(report, verbose)
    else:
        _print_readers(report, verbose)
    show_problems("warning", report.warnings, verbose)
    if not report.ok:
        raise click.exceptions.Exit(1)


def _print_readers(report: "AccessReport", verbose: bool) -> None:
    by_readers: dict[tuple[str, str], list[str]] = defaultdict(list)
    for file in report.files:
        groups = [", ".join(map(_short, group)) for group in file.groups]
        who = groups[0] if len(groups) == 1 else f"{file.threshold} of: [{'] ['.join(groups)}]"
        by_readers[file.scheme, who].append(file.file + (f" ({file.part})" if file.part else ""))
    rows = [(name, *how) for how, names in by_readers.items() for name in _some(names, verbose)]
    print_table(("FILE", "SCHEME", "READERS"), rows)
    print_table(
        ("CLUSTER", "READER", "OPENS"),
        (
            (
                cluster.name,
                _short(each.reader),
                f"{each.files} of {_count(len(cluster.files), 'file')}"
                + (f", and {each.shared_files} with other key groups" if each.shared_files else ""),
            )
            for cluster in report.clusters
            for each in cluster.readers
        ),
    )
    readers = dict.fromkeys(each for file in report.files for group in file.groups for each in group)
    _print_keys(list(readers))
    oldest = sorted(report.values, key=lambda each: (each.since is None, each.since))
    shown = [each for rank, each in enumerate(oldest) if verbose or rank < _OF_A_KIND or each.expires]
    values = [(*_place(each), _age(each), _expiry(each)) for each in shown]
    if more := len(oldest) - len(shown):
        values.append((f"and {more} that are no older", "", "", ""))
    print_table(("FILE", "VALUE", "UNCHANGED FOR", "CERTIFICATE"), values)
    _print_unknown(report.unknown, verbose)
    files = len({each.file for each in report.files})
    click.echo(f"{_count(files, 'encrypted file')}, {_count(len(readers), 'key')}")


def _print_exposed(report: "AccessReport", verbose: bool) -> None:
    _print_keys(report.keys)
    rows = [(*_place(each), _age(each), _evidence(each), _expiry(each)) for each in report.exposed]
    has_certificates = any(each.expires for each in report.exposed)
    print_table(("FILE", "VALUE", "UNCHANGED FOR", "READABLE", "CERTIFICATE" * has_certificates), rows)
    _print_unknown(report.unknown, verbose)
    counts = [f"{_count(len(report.exposed), 'value')} to change"] if report.exposed or report.ok else []
    counts += [f"{len(report.unknown)} unknown"] if report.unknown else []
    counts += [f"{report.accepted} accepted by you"] if report.accepted else []
    verdict = "Out" if report.ok else "Exposed" if report.exposed else "Unknown"
    styled = click.style(verdict, fg="green" if report.ok else "red", bold=True)
    click.echo(f"{styled}: {', '.join(counts)}, in {_count(report.commits, 'commit')}")


def _print_keys(readers: list["Reader"]) -> None:
    rows = [(f"{each.provider} {each.key}", "; ".join(each.names)) for each in readers]
    print_table(("KEY", "NAME"), rows)


def _print_unknown(unknown: list["Unknown"], verbose: bool) -> None:
    by_reason: dict[str, list[str]] = defaultdict(list)
    for each in unknown:
        place = (each.file or "everything") + (f"@{each.commit[:10]}" if each.commit else "")
        by_reason[each.reason + (f"; {each.hint}" if each.hint else "")].append(place)
    rows = [(place, reason) for reason, places in by_reason.items() for place in _some(places, verbose)]
    print_table(("UNKNOWN", "BECAUSE"), rows)


def _some(names: list[str], everything: bool) -> list[str]:
    more = len(names) - _OF_A_KIND
    return names if everything or more <= 1 else [*names[:_OF_A_KIND], f"and {more} more"]


def _short(reader: "Reader") -> str:
    return reader.names[0] if reader.names else f"{reader.provider} {abbreviate(reader.key)}"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _place(value: "ValueInUse") -> tuple[str, str]:
    return value.file, (value.key_path or "the whole file") + (f" of {value.object}" if value.object else "")


def _age(value: "ValueInUse") -> str:
    if value.days is None:
        return "unknown" if value.may_be_older else "not committed"
    return _count(value.days, "day") + " or more" * value.may_be_older


def _expiry(value: "ValueInUse") -> str:
    if not value.expires:
        return ""
    return f"{'expired' if value.expires[0] < datetime.now(UTC) else 'expires'} {value.expires[0]:%Y-%m-%d}"


def _evidence(value: "ExposedValue") -> str:
    where = "" if value.seen_in == value.file else f" in {value.seen_in or 'the message'}"
    when = f" at {value.seen_at[:10]}" if value.seen_at else " on disk"
    note = "; its change is not committed" * value.only_in_head
    return f"{'a part, ' * value.partly}{_BECAUSE[value.because]}{where}{when}{note}"
