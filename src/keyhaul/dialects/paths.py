"""Renders everything that a source declares, as independent units."""

import posixpath
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

from keyhaul import activity
from keyhaul.build.context import Context, RenderSettings
from keyhaul.build.duplicates import as_written, fail_duplicates
from keyhaul.build.kustomize.references import kustomization_in
from keyhaul.build.parallel import in_parallel
from keyhaul.build.plain import render_folder
from keyhaul.dialects.fluxv1.config import find_config
from keyhaul.errors import InputError, KeyhaulError
from keyhaul.model import SECRET, Manifest, Skipped, Unit
from keyhaul.programs.staging import remove_leftovers
from keyhaul.redact import Redactor
from keyhaul.secrets.file import File
from keyhaul.secrets.files import Files
from keyhaul.secrets.opener import Opener
from keyhaul.source.snapshot import Origin, Snapshot, join
from keyhaul.yamlio.objects import leaves


@dataclass(frozen=True, repr=False)
class Rendered:
    """`context` can read more, such as charts, for as long as its keyring is open."""

    context: Context
    units: list[Unit]
    tree_errors: list[KeyhaulError] = field(default_factory=list)
    """Of how the units depend on each other."""

    @property
    def origin(self) -> Origin:
        return self.context.files.snapshot.origin

    @property
    def redactor(self) -> Redactor:
        return self.context.files.redactor

    @property
    def decrypted(self) -> list[File]:
        return self.context.decrypted()

    @property
    def stood_in(self) -> list[File]:
        """Those of `decrypted` that no key opened."""
        return [file for file in self.decrypted if file.unopened]

    @property
    def may_hold_stand_ins(self) -> bool:
        return self.context.synced.opener.stands_in

    @property
    def warnings(self) -> list[KeyhaulError]:
        surprises = [
            InputError(f"not applied: {each.reason}", file=each.file)
            for each in self.skipped
            if each.surprising
        ]
        own = {
            str(each): each for each in (*self.context.warnings, *surprises)
        }  # a base can be built many times
        return [*self.context.files.opener.keyring.warnings, *own.values()]

    @property
    def manifests(self) -> list[Manifest]:
        return [manifest for unit in self.units for manifest in unit.manifests]

    @property
    def skipped(self) -> list[Skipped]:
        return [skipped for unit in self.units for skipped in unit.skipped]

    @property
    def errors(self) -> list[KeyhaulError]:
        return [*(error for unit in self.units for error in unit.errors), *self.tree_errors]


def render(
    snapshot: Snapshot, opener: Opener, paths: Sequence[str] = (), settings: RenderSettings | None = None
) -> Rendered:
    remove_leftovers()
    context = Context(Files(snapshot, opener), settings or RenderSettings())
    names = list(dict.fromkeys(map(posixpath.normpath, paths or ["."])))
    activity.declare_public(*names)
    units = in_parallel(partial(_render_path, context), names)
    fail_duplicates(units, as_written)
    learn_secrets(context.files.redactor, units)
    return Rendered(context, units)


def _render_path(context: Context, path: str) -> Unit:
    unit = Unit(path)
    try:
        resolved = context.files.resolve(path)
        if context.files.kind(resolved) is None:
            raise InputError("the source has no such folder", file=path, hint="check --path and --ref")
        config = find_config(context.files, resolved)
        if config and config.commands is not None:
            from keyhaul.dialects.fluxv1.generate import generate

            generate(context, config, unit)
        elif context.settings.template_chart and _is_chart(context.files, resolved):
            unit.add(context.settings.template_chart(context, resolved))
        else:
            render_folder(context, config.folder if config else resolved, unit)
    except KeyhaulError as error:
        unit.errors.append(error)
    if unit.errors:
        unit.fail()
    return unit


def _is_chart(files: Files, path: str) -> bool:
    return files.kind(join(path, "Chart.yaml")) is not None and not kustomization_in(files, path)


def learn_secrets(redactor: Redactor, units: Iterable[Unit]) -> None:
    """A Secret that was committed in clear still has no place in a log."""
    secrets = [each.body for unit in units for each in unit.manifests if each.id.type == SECRET]
    data = [[body.get("data"), body.get("stringData")] for body in secrets]
    redactor.learn(lambda: (str(value) for _, value in leaves(data) if value is not None))
