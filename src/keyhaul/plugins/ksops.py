"""KSOPS's two protocols. kustomize starts the plugin in the kustomization's folder."""

from pathlib import Path

from keyhaul.build.ksops import Generator
from keyhaul.build.kustomize.merges import keys_to_inherit, merges
from keyhaul.build.kustomize.references import kustomization_in
from keyhaul.build.place import Place
from keyhaul.build.problems import DroppedKeysError
from keyhaul.errors import InputError
from keyhaul.model import Object, dig
from keyhaul.secrets.files import Files
from keyhaul.secrets.opener import Opener
from keyhaul.source.folder import FolderSnapshot
from keyhaul.source.git import clone_around
from keyhaul.yamlio.objects import dump_yaml, load_yaml


def run_legacy(config: bytes, opener: Opener) -> bytes:
    """One generator in; a YAML stream out."""
    return _generate(_first_document(config), _working_folder(opener))


def run_function(request: bytes, opener: Opener) -> bytes:
    """A ResourceList of generators in; a ResourceList of their objects out."""
    resources = _first_document(request)
    if resources.get("kind") != "ResourceList":
        resources = {"items": load_yaml(request)}  # piped in by hand
    folder = _working_folder(opener)
    configs = resources.get("items") or [dig(resources, "functionConfig")]
    objects = [each for config in configs for each in load_yaml(_generate(config, folder)) if each]
    if "kind" not in resources:
        return dump_yaml(objects).encode()
    return dump_yaml(
        [{"apiVersion": "config.kubernetes.io/v1", "kind": "ResourceList", "items": objects}]
    ).encode()


def _generate(config: object, folder: Place) -> bytes:
    if not isinstance(config, dict):
        raise InputError("a KSOPS generator must be a map")
    generator = Generator(config)
    paths = {written: folder.existing_file(written).path for written in generator.paths()}
    folder.files.prefetch(list(paths.values()))
    output = generator.generate(lambda written: folder.files.read(paths[written]))
    file = kustomization_in(folder.files, folder.path) if merges(output) else None
    return _with_inherited_keys(output, folder, file) if file else output


def _with_inherited_keys(output: bytes, folder: Place, file: str) -> bytes:
    """kustomize's merge drops the base's stringData, so the Secret that is merged has to repeat it."""
    from keyhaul.build.context import Context, RenderSettings
    from keyhaul.build.kustomize.build import is_component, staged_files

    context, objects, has_changed = Context(folder.files, RenderSettings()), load_yaml(output), False
    if is_component(context, file) and any(dig(each, "kind") == "Secret" for each in objects):
        raise DroppedKeysError(
            "a component's merge may drop keys of stringData, and kustomize does not tell a plugin its base",
            file=file,
            hint="use a patch in place of the merge, or build with `keyhaul render --show-secrets`",
        )
    contents, top = staged_files(context, folder.path)
    for body in objects:
        if dig(body, "kind") == "Secret" and (inherited := keys_to_inherit(contents, top, body)):
            body["stringData"], has_changed = inherited | (body.get("stringData") or {}), True
    return dump_yaml(objects).encode() if has_changed else output


def _first_document(data: bytes) -> Object:
    document = next(iter(load_yaml(data)), None)
    if not isinstance(document, dict):
        raise InputError("expected a KSOPS generator or a ResourceList")
    return document


def _working_folder(opener: Opener) -> Place:
    """Reads stay inside the Git checkout. Outside one, nothing marks where the repository ends."""
    here = Path.cwd()
    root = clone_around(here) or Path(here.anchor)
    return Place(Files(FolderSnapshot(root), opener), "").follow(here.relative_to(root).as_posix())
