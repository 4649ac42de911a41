"""Finds and validates the .flux.yaml that governs a path."""

import posixpath
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
from msgspec import UNSET, Struct, UnsetType

from keyhaul.build.mismatch import mismatch
from keyhaul.durations import parse_duration
from keyhaul.errors import InputError, located
from keyhaul.secrets.files import Files
from keyhaul.source.snapshot import Kind, join
from keyhaul.yamlio.objects import load_yaml

CONFIG_NAME = ".flux.yaml"


class Command(Struct, forbid_unknown_fields=True):
    command: str
    timeout: str | None = None

    @property
    def seconds(self) -> float | None:
        return parse_duration(self.timeout) if self.timeout else None


class _Updater(Struct, rename="camel"):
    container_image: Command | None = None


class _CommandUpdated(Struct, forbid_unknown_fields=True):
    generators: list[Command]
    updaters: list[_Updater] | None = None


class _PatchUpdated(Struct, forbid_unknown_fields=True, rename="camel"):
    generators: list[Command]
    patch_file: str


class _Written(Struct, forbid_unknown_fields=True, rename="camel"):
    version: Literal[1]
    command_updated: _CommandUpdated | None = None
    patch_updated: _PatchUpdated | None = None
    scan_for_files: dict[str, Any] | UnsetType | None = UNSET


@dataclass(frozen=True)
class FluxConfig:
    file: str
    folder: str
    """Where commands run and the patch file lies: the synced path, not the configuration's folder."""
    commands: list[Command] | None
    """None stands for scanForFiles."""
    patch_file: str | None = None
    updaters: tuple[Command, ...] = ()
    """Those for images. The ones for policies served fluxctl."""


def find_config(files: Files, path: str) -> FluxConfig | None:
    """The nearest one from the path upwards. The path may also name the file itself."""
    if files.kind(path) is not Kind.FOLDER:
        return (
            _load(files, path, posixpath.dirname(path)) if posixpath.basename(path) == CONFIG_NAME else None
        )
    folder = path
    while CONFIG_NAME not in files.listing(folder):
        if not folder:
            return None
        folder = posixpath.dirname(folder)
    return _load(files, join(folder, CONFIG_NAME), path)


def _load(files: Files, file: str, folder: str) -> FluxConfig:
    with located(file):
        try:
            written = msgspec.convert(
                next(iter(load_yaml(files.read(files.resolve(file)).data)), {}), _Written
            )
        except msgspec.ValidationError as error:
            what, place, hint = mismatch(error, _Written)
            message = f"not a valid {CONFIG_NAME}: {files.redactor.scrub(what)}"
            raise InputError(message, key_path=(place[1:],) if place else (), hint=hint) from None
        by_command, by_patch = written.command_updated, written.patch_updated
        if (by_command is not None) + (by_patch is not None) + (written.scan_for_files is not UNSET) != 1:
            raise InputError("it needs exactly one of commandUpdated, patchUpdated and scanForFiles")
        form = by_command or by_patch
        listed = (by_command and by_command.updaters) or ()
        updaters = tuple(each.container_image for each in listed if each.container_image)
        if form and any(command.timeout and not command.seconds for command in form.generators):
            raise InputError("a timeout is not a duration such as 30s or 1m30s")
    patch_file = by_patch.patch_file if by_patch else None
    return FluxConfig(file, folder, form.generators if form else None, patch_file, updaters)
