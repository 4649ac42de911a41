"""The user's editor, on a copy of the plaintext that lives only in memory."""

import os
import shlex
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from keyhaul.authoring.edit.editors import without_traces
from keyhaul.authoring.on_disk import read_regular
from keyhaul.errors import InputError, KeyhaulError, SetupError
from keyhaul.programs import process, staging

T = TypeVar("T")

_VARIABLES = ("SOPS_EDITOR", "VISUAL", "EDITOR")
_FALLBACKS = ("vim", "nano", "vi")


def editor_command(has_terminal: bool) -> list[str]:
    hint = "name one in SOPS_EDITOR, VISUAL or EDITOR"
    for variable in _VARIABLES:
        try:
            if words := shlex.split(os.environ.get(variable, "")):
                return words
        except ValueError as error:
            raise SetupError(f"{variable} is not a command: {str(error).lower()}") from None
    if not has_terminal:
        raise SetupError("no editor is chosen, and there is no terminal to open one on", hint=hint)
    if not (found := next(filter(shutil.which, _FALLBACKS), None)):
        raise SetupError("no editor was found", hint=hint)
    return [found]


@dataclass(repr=False)
class EditSession:
    command: list[str]
    wants_retry: Callable[[KeyhaulError], bool] | None
    """Shows the error and waits for the user. None if nobody is there."""
    text: bytes = field(default=b"", init=False)
    """What the editor saved last."""

    def run(self, name: str, text: bytes, accept: Callable[[bytes], T]) -> T:
        """Opens the editor until `accept` raises no InputError."""
        self.text, refused = text, None
        command = without_traces(self.command)
        with staging.private_folder() as folder:
            copy = folder / Path(name).name
            staging.write_file(copy, text)
            while True:
                status = process.run_on_terminal([*command, str(copy)])
                self.text = read_regular(copy, name)
                if status:
                    raise SetupError(f"the editor {self.command[0]} ended with status {status}", file=name)
                try:
                    return accept(self.text)
                except InputError as error:
                    if self.text == refused or not self.wants_retry:
                        raise
                    if not self.wants_retry(error):
                        raise InputError("the edit was given up", file=name) from None
                    refused = self.text
