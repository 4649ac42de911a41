import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from keyhaul.cli import scripting
from keyhaul.secrets.replacing import replace_file, writing
from keyhaul.secrets.standalone import STDIN

_VIEWS = ("extract", "document", "output_type", "filename_override")


@click.command()
@click.argument("file", required=False, type=click.Path(path_type=Path, allow_dash=True, readable=False))
@click.option("-i", "--in-place", is_flag=True, help="Replace the file with its plaintext.")
@click.option("--output", type=click.Path(path_type=Path, readable=False), help="Write to this file.")
@click.option("--filename-override", metavar="NAME", help="The name that chooses the format.")
@scripting.extract_option
@scripting.output_type_option
@scripting.opening_options
def decrypt(file: Path | None, in_place: bool, output: Path | None, **given: Any) -> None:
    """Print the plaintext of a SOPS, git-secret or git-crypt file.

    FILE may be - for standard input. With --input-type or --filename-override, that is the default.
    """
    if not (file or given["input_type"] or given["filename_override"]):
        raise click.UsageError("Missing argument 'FILE'.")
    file = file or STDIN
    if file == STDIN and in_place:
        raise click.UsageError("standard input cannot be decrypted in place")
    if in_place and (output or given["extract"] or given["document"]):
        raise click.UsageError("--in-place does not go with --output, --extract or --document")
    if in_place or (output and _is_same(file, output)):
        if given["extract"] or given["document"]:
            raise click.UsageError("--output names FILE itself, which would lose all but that part")
        from keyhaul.authoring.on_disk import locked

        with locked(file):
            replace_file(output or file, _plaintext(file, given))
        return
    plaintext = _plaintext(file, given)
    if output and str(output) not in ("-", "/dev/stdout"):
        _write(output, plaintext)
    else:
        sys.stdout.buffer.write(plaintext)
        sys.stdout.buffer.flush()


def _is_same(file: Path, output: Path) -> bool:
    with suppress(OSError):
        return STDIN not in (file, output) and file.is_file() and file.samefile(output)
    return False


def _plaintext(file: Path, given: dict[str, Any]) -> bytes:
    if all(given[name] is None for name in _VIEWS):
        return scripting.decrypted(file, given).data
    from keyhaul.authoring.values.printing import printed

    with scripting.exit_statuses(scripting.reading_statuses()):
        view = scripting.view_of(given)
        return printed(scripting.decrypted(file, given), view)


def _write(output: Path, plaintext: bytes) -> None:
    """A pipe, a device or an open descriptor is written to, and never replaced."""
    with writing(output):
        is_stream = str(output).startswith(("/dev/std", "/dev/fd/", "/proc/"))
        if is_stream or (output.exists() and not output.is_file()):
            with output.open("ab") as stream:
                stream.write(plaintext)
        else:
            replace_file(output, plaintext)
