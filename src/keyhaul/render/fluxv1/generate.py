"""Runs the commands of a .flux.yaml."""

import posixpath
from dataclasses import replace
from typing import Any

from keyhaul.activity import doing
from keyhaul.errors import InputError, KeyPath, UnavailableError, located
from keyhaul.model import Manifest, ObjectId, Skipped, Unit, dig
from keyhaul.programs.process import run
from keyhaul.render.checks import checked
from keyhaul.render.context import Context
from keyhaul.render.fluxv1.config import Command, FluxConfig
from keyhaul.render.fluxv1.output import read_output
from keyhaul.render.fluxv1.patch import patched
from keyhaul.render.fluxv1.workspace import Workspace, workspace
from keyhaul.render.problems import GenerationOffError, NotHonouredError
from keyhaul.render.tracing import Trace
from keyhaul.source.snapshot import Kind, join
from keyhaul.yamlio.objects import leaves, to_object


def generate(context: Context, config: FluxConfig, unit: Unit) -> None:
    with located(config.file):
        if not context.settings.manifest_generation:
            raise GenerationOffError(
                "it has commands, and keyhaul runs code from a repository only with --manifest-generation",
                hint="pass it if you trust everyone who can push; for kustomize alone, delete this file",
            )
        if config.has_updaters:
            reason = "not honoured: keyhaul writes nothing back to Git"
            context.warnings.append(
                NotHonouredError(reason, file=config.file, key_path=("commandUpdated", "updaters"))
            )
        with workspace(context.files) as space:
            outputs = [
                _run(context, space, config, number, each)
                for number, each in enumerate(config.commands or (), 1)
            ]
            is_secret = space.trace.is_secret if space.learn_what_sops_opened() else lambda *_: True
        for output in outputs:
            unit.add(read_output(context, config.file, output, space.encrypted, is_secret))
    unit.skipped.append(
        Skipped(config.folder or ".", f"not scanned: the commands of {config.file} choose its files")
    )
    if config.patch_file:
        _apply_patches(context, join(config.folder, config.patch_file), unit)


def _run(context: Context, space: Workspace, config: FluxConfig, number: int, command: Command) -> bytes:
    seconds = command.seconds or context.settings.build_seconds
    try:
        with doing(f"running command {number} of {config.file}"):
            shell = ["/bin/sh", "-c", command.command]
            finished = run(
                shell, seconds=seconds, env=space.environment, cwd=space.tree / config.folder, bounded=True
            )
    except UnavailableError:
        raise UnavailableError(
            f"command {number} did not finish within {seconds:g} s and was stopped",
            hint="raise its timeout, or --build-timeout",
        ) from None
    if finished.status == 0:
        return finished.stdout
    details = ["its messages are withheld: it decrypted something that keyhaul cannot mask"]
    if space.learn_what_sops_opened():
        words = finished.stderr.decode(errors="replace").replace(f"{space.tree}/", "")
        details = context.files.redactor.scrub(words).splitlines()[-20:]
    raise InputError(f"command {number} exited with status {finished.status}", details=details)


def _apply_patches(context: Context, written: str, unit: Unit) -> None:
    files = context.files
    path = files.resolve(written)
    if files.kind(path) is None and files.kind(posixpath.dirname(path)) is Kind.FOLDER:
        return  # fluxd makes the file when it first has something to write
    trace = Trace()
    file = trace.add(files.read(path))
    positions = {_flux_id(manifest.id): index for index, manifest in enumerate(unit.manifests)}
    with located(path):
        for patch in filter(None, map(to_object, file.trees())):
            names = (
                str(dig(patch, *field) or "")
                for field in (["kind"], ["metadata", "namespace"], ["metadata", "name"])
            )
            target = ObjectId("", *names)
            if (index := positions.get(_flux_id(target))) is None:
                raise InputError(
                    "no generated object matches this patch", subject=str(target), hint="remove the patch"
                )
            unit.manifests[index] = checked(context, _with_patch(unit.manifests[index], patch, trace))


def _flux_id(object_id: ObjectId) -> tuple[str, str, str]:
    return object_id.kind.lower(), object_id.namespace or "default", object_id.name


def _with_patch(manifest: Manifest, patch: Any, trace: Trace) -> Manifest:
    def is_secret(path: KeyPath, value: Any) -> bool:
        # A patch can move list items, so the values are followed and not their paths.
        was_secret = any(old == value and manifest.is_secret(at, old) for at, old in leaves(manifest.body))
        return was_secret or trace.is_secret(path, value)

    return replace(manifest, body=patched(manifest.id, manifest.body, patch), is_secret=is_secret)
