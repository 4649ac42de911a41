"""Runs the commands of a .flux.yaml."""

import posixpath
from dataclasses import replace
from typing import Any

from keyhaul.activity import doing
from keyhaul.build.checks import checked
from keyhaul.build.context import Context
from keyhaul.build.problems import GenerationOffError
from keyhaul.dialects.fluxv1.config import Command, FluxConfig
from keyhaul.dialects.fluxv1.output import read_output, without_whole_files
from keyhaul.dialects.fluxv1.patch import patched
from keyhaul.dialects.fluxv1.workspace import DecoyWorkspace, Workspace, workspace
from keyhaul.errors import InputError, KeyhaulError, UnavailableError, located
from keyhaul.masking.decoys import decoyed
from keyhaul.masking.witness import Witness
from keyhaul.masking.words import vouch
from keyhaul.model import Manifest, Mask, ObjectId, Skipped, Unit, dig
from keyhaul.programs.process import run
from keyhaul.source.snapshot import Kind, join


def generate(context: Context, config: FluxConfig, unit: Unit) -> None:
    with located(config.file):
        if not context.settings.manifest_generation:
            raise GenerationOffError(
                "it has commands, and keyhaul runs code from a repository only with --manifest-generation",
                hint="pass it if you trust everyone who can push; for kustomize alone, delete this file",
            )
        context.note_unknown_input()  # a command may read anything
        unit.add(_generated(context, config))
    unit.skipped.append(
        Skipped(config.folder or ".", f"not scanned: the commands of {config.file} choose its files")
    )
    if config.patch_file:
        _apply_patches(context, join(config.folder, config.patch_file), unit)


def _generated(context: Context, config: FluxConfig) -> list[Manifest | Skipped]:
    def outputs(space: Workspace) -> list[bytes]:
        return [
            run_command(context, space, config, f"command {number}", command)
            for number, command in enumerate(config.commands or (), 1)
        ]

    def decoys() -> bytes:
        with workspace(context.files, DecoyWorkspace) as space:
            return b"\n---\n".join(without_whole_files(each, space.encrypted) for each in outputs(space))

    with workspace(context.files) as space:
        try:
            printed = outputs(space)
            found = [
                each
                for output in printed
                for each in read_output(context, config.file, output, space.encrypted)
            ]
        except KeyhaulError as error:
            if space.has_secrets and not context.settings.shows_secrets:
                vouch(error, decoys)
            raise
    # An encrypted file that was only passed on has lines, and exact paths.
    made = [each for each in found if isinstance(each, Manifest) and each.line is None]
    if not (made and space.has_secrets):
        return found
    masked = dict(zip(map(id, made), Witness.of(decoys).masking(made, context.files.redactor), strict=True))
    return [masked.get(id(each), each) for each in found]


def run_command(context: Context, space: Workspace, config: FluxConfig, name: str, command: Command) -> bytes:
    seconds = command.seconds or context.settings.build_seconds
    try:
        with doing(f"running {name} of {config.file}"):
            shell = ["/bin/sh", "-c", command.command]
            finished = run(
                shell, seconds=seconds, env=space.environment, cwd=space.tree / config.folder, bounded=True
            )
    except UnavailableError:
        raise UnavailableError(
            f"{name} did not finish within {seconds:g} s and was stopped",
            hint="raise its timeout, or --build-timeout",
        ) from None
    if finished.status == 0:
        return finished.stdout
    words = finished.stderr.decode(errors="replace").replace(f"{space.tree}/", "")
    details = context.files.redactor.scrub(words).splitlines()[-20:]
    error = InputError(f"{name} exited with status {finished.status}", details=details)
    error.words = tuple(words.splitlines()[-20:])
    raise error


def _apply_patches(context: Context, written: str, unit: Unit) -> None:
    files = context.files
    path = files.resolve(written)
    if files.kind(path) is None and files.kind(posixpath.dirname(path)) is Kind.FOLDER:
        return  # fluxd makes the file when it first has something to write
    file = files.read(path)
    positions = {flux_id(manifest.id): index for index, manifest in enumerate(unit.manifests)}
    with located(path):
        for patch, paths in (each for each in map(file.convert, file.trees()) if each[0]):
            names = (
                str(dig(patch, *field) or "")
                for field in (["kind"], ["metadata", "namespace"], ["metadata", "name"])
            )
            target = ObjectId("", *names)
            if (index := positions.get(flux_id(target))) is None:
                raise InputError(
                    "no generated object matches this patch", subject=str(target), hint="remove the patch"
                )
            unit.manifests[index] = checked(context, _with_patch(unit.manifests[index], patch, Mask(paths)))


def flux_id(object_id: ObjectId) -> tuple[str, str, str]:
    return object_id.kind.lower(), object_id.namespace or "default", object_id.name


def _with_patch(manifest: Manifest, patch: Any, mask: Mask) -> Manifest:
    """A patch can move list items, so it is tried on decoys too."""
    body = patched(manifest.id, manifest.body, patch)
    if mask or manifest.mask:
        twin = patched(manifest.id, decoyed(manifest.body, manifest.mask), decoyed(patch, mask))
        mask = Witness([]).mask(body, twin)
    return replace(manifest, body=body, mask=mask)
