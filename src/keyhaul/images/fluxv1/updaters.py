"""Runs the updaters of a .flux.yaml, and takes from their work only what holds no plaintext."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from keyhaul.build.context import Context
from keyhaul.dialects.fluxv1 import workspace as copies
from keyhaul.dialects.fluxv1.config import FluxConfig
from keyhaul.dialects.fluxv1.generate import run_command
from keyhaul.errors import InputError, KeyhaulError, located
from keyhaul.images.fluxv1.edits import Edit
from keyhaul.images.fluxv1.workloads import is_secret, retagged, value_at
from keyhaul.images.workspace import Workspace
from keyhaul.masking.decoys import decoy_text
from keyhaul.masking.words import vouch
from keyhaul.yamlio.objects import leaves


class _Run(NamedTuple):
    clear: dict[str, bytes]
    """The files that it made or changed, apart from `encrypted`."""
    encrypted: dict[str, bytes]
    """What it made of those that are stored encrypted."""
    has_secrets: bool


def run_updaters(
    context: Context, workspace: Workspace, config: FluxConfig, edits: Sequence[Edit], namespace: str
) -> dict[str, bytes]:
    """Returns the clear files that they wrote. Tags in encrypted files are set in `workspace`."""
    with located(config.file):
        if not config.updaters:
            raise InputError(
                "it has no updater for images", hint="add updaters with a containerImage command"
            )
        run = _run(context, workspace, config, edits, namespace, copies.Workspace)
        for path, data in run.encrypted.items():
            _copy_tags(workspace, path, data, {edit.tag for edit in edits})
        if not (run.clear and run.has_secrets):
            return run.clear
        # A file that comes out the same from decoys owes nothing to a secret.
        try:
            harmless = _run(context, workspace, config, edits, namespace, copies.DecoyWorkspace).clear
        except KeyhaulError:
            raise InputError(
                "the updaters fail on decoys, so what they write is not known to be free of secrets",
                hint="let them change images without depending on a secret's value",
            ) from None
        return {path: data for path, data in run.clear.items() if harmless.get(path) == data}


def _run(
    context: Context,
    workspace: Workspace,
    config: FluxConfig,
    edits: Sequence[Edit],
    namespace: str,
    kind: type[copies.Workspace],
) -> _Run:
    files, is_decoy = workspace.files, kind is copies.DecoyWorkspace
    with copies.workspace(files, kind) as space:
        before, environment = _contents(space.tree), space.environment
        try:
            for edit in edits:
                space.environment = {**environment, **_variables(edit, namespace, is_decoy)}
                for number, command in enumerate(config.updaters, 1):
                    run_command(context, space, config, f"updater {number}", command)
        except KeyhaulError as error:

            def on_decoys() -> bytes:
                _run(context, workspace, config, edits, namespace, copies.DecoyWorkspace)
                return b""

            if space.has_secrets and not (is_decoy or context.settings.shows_secrets):
                vouch(error, on_decoys)
            raise
        changed = {path: data for path, data in _contents(space.tree).items() if before.get(path) != data}
    clear = {
        path: data
        for path, data in changed.items()
        if not (path in space.encrypted or files.git_crypt_key_name(path) or path in files.listed_secrets)
        and not path.endswith(copies.OTHER_CIPHERTEXT)
        and ".git" not in path.lower().split("/")
        and files.resolve(path) == path
    }
    return _Run(
        clear, {path: changed[path] for path in changed if path in space.encrypted}, space.has_secrets
    )


def _contents(tree: Path) -> dict[str, bytes]:
    paths = (Path(folder, name) for folder, _, names in os.walk(tree) for name in names)
    return {
        path.relative_to(tree).as_posix(): path.read_bytes()
        for path in paths
        if path.is_file() and not path.is_symlink()
    }


def _variables(edit: Edit, namespace: str, is_decoy: bool) -> dict[str, str]:
    placed, image, tag = edit.manifest.placed(namespace), edit.container.image.name, edit.tag
    if is_decoy and is_secret(edit.manifest, edit.container):
        image, tag = decoy_text(image), decoy_text(tag)
    return {
        "FLUX_WORKLOAD": f"{placed.namespace}:{placed.kind.lower()}/{placed.name}",
        "FLUX_WL_NS": placed.namespace,
        "FLUX_WL_KIND": placed.kind.lower(),
        "FLUX_WL_NAME": placed.name,
        "FLUX_CONTAINER": edit.container.name,
        "FLUX_IMG": image,
        "FLUX_TAG": tag,
    }


def _copy_tags(workspace: Workspace, path: str, data: bytes, tags: set[str]) -> None:
    """The file may now be in clear, or have other recipients. So only its new tags count."""
    opener, pairs = workspace.files.opener, []
    with suppress(KeyhaulError):  # if the tag was there, the render shows that it is missing
        file = opener.open(opener.peel(path, data, is_pgp=False))
        theirs = [file.convert(tree)[0] for tree in file.trees()]
        pairs = list(zip(workspace.documents(path), theirs, strict=False))
    for number, (old, new) in enumerate(pairs):
        for key_path, was in list(leaves(old)):
            now = value_at(new, key_path)
            if isinstance(was, str) and now != was and any(now in (tag, retagged(was, tag)) for tag in tags):
                workspace.set(path, number, key_path, now)
