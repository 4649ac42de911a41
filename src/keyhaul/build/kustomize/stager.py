"""Follows a kustomization's references, and stages a copy in which each points at plaintext.

keyhaul resolves every reference itself. kustomize then runs with its load restrictor on and no
network, so a reference that this module missed fails rather than reads something else.
"""

import posixpath
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from keyhaul.build import ksops
from keyhaul.build.documents import stays_encrypted
from keyhaul.build.formats import for_key
from keyhaul.build.kustomize.batch import is_self_contained
from keyhaul.build.kustomize.merge_schema import EMPTY_SCHEMA, may_need_schema
from keyhaul.build.kustomize.nesting import Nesting
from keyhaul.build.kustomize.references import (
    BUILT_IN_FIELDS,
    CHART_PLUGIN,
    KUSTOMIZATION_FIELDS,
    KUSTOMIZATION_NAMES,
    Reference,
    Role,
    kustomization_in,
    references,
    spellings,
)
from keyhaul.build.kustomize.remote import is_plainly_git, is_web_address, is_web_file, parse_remote_base
from keyhaul.build.kustomize.staging import Staging
from keyhaul.build.kustomize.vetting import INLINE_PATCHES, check_aliases, vetted
from keyhaul.build.lockdown import LockdownError
from keyhaul.build.place import Place
from keyhaul.build.problems import NotHonouredError
from keyhaul.build.sources.git import remote_base_root
from keyhaul.errors import InputError, KeyhaulError, SourceError
from keyhaul.masking.decoys import at
from keyhaul.masking.feed import Feed
from keyhaul.model import Mask, Object, dig, policy
from keyhaul.redact import MASK
from keyhaul.secrets.file import File
from keyhaul.secrets.opener import Stored
from keyhaul.source.refs import HEAD
from keyhaul.source.revision import WantedRevision
from keyhaul.source.snapshot import Kind
from keyhaul.source.url import GitUrl
from keyhaul.yamlio.objects import dump_yaml, leaves, load_yaml, to_object

# They name a file or choose objects, and nothing of them is printed but a name.
_SELECTS = at(
    *(field for field, role in KUSTOMIZATION_FIELDS.items() if role not in (Role.PATCH, Role.PLUGINS)),
    *("apiVersion", "kind", "namespace", "namePrefix", "nameSuffix", "buildMetadata", "helmGlobals"),
    *("patches.*.target", "patchesJson6902.*.target", "images.*.name", "replicas.*.name"),
    *("replacements.*.source", "replacements.*.targets"),
    *(
        f"{kind}Generator.*.{name}"
        for kind in ("configMap", "secret")
        for name in ("name", "namespace", "behavior")
    ),
    *(
        f"helmCharts.*.{name}"
        for name in ("name", "repo", "version", "releaseName", "namespace", "valuesMerge")
    ),
)


@dataclass(frozen=True, repr=False)
class Overlay:
    """What Flux or Argo CD changes in a folder's kustomization before it builds."""

    amend: Callable[[Feed, Object], None]
    resources: list[str] | None = None
    """For a folder that has no kustomization: what a generated one lists."""


class Stager:
    def __init__(self, staging: Staging, nesting: Nesting, build: Callable[[Place], bytes]) -> None:
        """`build` renders a kustomization apart, for plugin configurations that come from one."""
        self._staging = staging
        self._context = staging.context
        self._build = build
        self._staged: set[Place] = set()
        self._nesting = nesting
        self.needs_schema = self._has_patches = False
        self.is_self_contained = True

    def kustomization(self, folder: Place, overlay: Overlay | None = None) -> None:
        if folder in self._staged:
            self._nesting.again(folder)
            return
        is_top = not self._staged
        self._staged.add(folder)
        path, generated = kustomization_in(folder.files, folder.path), overlay and overlay.resources
        if path is None and generated is None:
            raise InputError(f"{folder} has no kustomization.yaml")
        if sum(name in folder.files.listing(folder.path) for name in KUSTOMIZATION_NAMES) > 1:
            raise InputError(f"{folder} has more than one kustomization file")
        named = Place(folder.files, path or folder.path, folder.remote)
        with self._nesting.inside(folder), named.blamed():
            document: Object = {"resources": generated}
            if path:
                self._staging.used.add(named)
                document = self._read_kustomization(folder.existing_file(posixpath.basename(path)))
            if overlay:
                overlay.amend(self._staging.feed, document)
            literals = references(document, {"secretGenerator.*.literals.*": Role.FILE})
            folder.files.redactor.learn(lambda: (each.text.split("=", 1)[-1] for each in literals))
            for patch in references(document, INLINE_PATCHES):
                check_aliases(patch.text)
            self.is_self_contained &= is_self_contained(document)
            self._has_patches |= bool(document.get("patches"))
            self.needs_schema = self.needs_schema or may_need_schema(folder, document)
            self._rewrite(folder, document, KUSTOMIZATION_FIELDS)
            self._inflated_charts(folder, document)
        if is_top and self._has_patches and not self.needs_schema:
            document["openapi"] = {"path": self._staging.alias(folder, "an empty schema")}
            self._staging.put(folder, document["openapi"]["path"], lambda: EMPTY_SCHEMA)
        text = dump_yaml([document]).encode()
        self._staging.confinement.note_kustomization(document, text)
        self._staging.put(folder, KUSTOMIZATION_NAMES[0], lambda: text)

    def _rewrite(self, folder: Place, document: Object, fields: dict[str, Role]) -> None:
        for reference in references(document, fields):
            if reference.role is Role.PLUGINS:
                reference.point_at(self._plugins(folder, reference))
            elif reference.role is Role.RESOURCE:
                reference.point_at(self._resource(folder, reference))
            elif reference.role is Role.GENERATOR_FILE:
                key, path = ksops.split_key(reference.text)
                reference.point_at(f"{key}={self._file(folder, reference, path)}")
            elif reference.is_inline:
                check_aliases(reference.text)
            else:
                reference.point_at(self._file(folder, reference, reference.text))

    def _inflated_charts(self, folder: Place, document: Object) -> None:
        if any(document[key] for key in spellings(document, "helmChartInflationGenerator")):
            raise InputError(
                "not supported", key_path=("helmChartInflationGenerator",), hint="use helmCharts"
            )
        lists = [
            document[key] for key in spellings(document, "helmCharts") if isinstance(document[key], list)
        ]
        if charts := [chart for listed in lists for chart in listed if isinstance(chart, dict)]:
            settings = [document.pop(key) for key in spellings(document, "helmGlobals")]
            document["helmGlobals"] = settings[-1] if settings and isinstance(settings[-1], dict) else {}
            self._stage_charts(folder, charts, document["helmGlobals"])

    def _stage_charts(self, folder: Place, charts: list[Object], settings: Object) -> None:
        from keyhaul.build.kustomize.charts import stage_charts

        stage_charts(self._staging, folder, charts, settings)

    def _resource(self, folder: Place, reference: Reference) -> str:
        base = self._base(folder, reference.text)
        if base is None:
            return self._file(folder, reference, reference.text)
        self.kustomization(base)
        return self._staging.relative(folder, base)

    def _base(self, folder: Place, text: str) -> Place | None:
        """The folder that a reference names, or None if it names a file."""
        remote = parse_remote_base(text)
        if remote is None or ("://" not in text and folder.follow(text).kind):
            local = None if is_web_address(text) else folder.follow(text)
            return local if local and local.kind is Kind.FOLDER else None
        self._check_may_fetch()
        if is_web_file(text) or (not is_plainly_git(text) and self._serves_manifests(text)):
            return None
        base = remote_base_root(self._context, remote.url, WantedRevision(remote.ref or HEAD))
        if folder.files.opener.keyring.refusal:  # a tenant's base may lead back to the synced repository
            base = replace(base, files=self._context.files_of(base.files.snapshot, folder.files.opener))
        if text in self._staging.feed.addresses:
            base = replace(base, remote=MASK)  # it goes into the names of files
        if (base := base.follow(remote.folder)).kind is not Kind.FOLDER:
            raise InputError(f"the remote base {base} is not a folder")
        return base

    def _serves_manifests(self, url: str) -> bool:
        """Like kustomize, tries an address as a file before it tries it as a repository."""
        with suppress(InputError, SourceError):
            return any(
                isinstance(each, dict) and "kind" in each for each in load_yaml(self._context.download(url))
            )
        return False

    def _file(self, folder: Place, reference: Reference, path: str) -> str:
        staging = self._staging
        if is_web_address(path):
            stored, relative = self._download(path), staging.alias(folder, name := self._name_of(path))
            opened = self._context.open_loose
            staging.put(folder, relative, lambda: self._content(name, stored, reference, opened))
            return relative
        place = folder.existing_file(path)
        with place.blamed():
            stored = place.files.peek(place.path)
        relative = staging.relative(folder, place)
        is_kept = _keeps_ciphertext(stored, reference)
        is_converted = stored.sops is not None and reference.role in (Role.GENERATOR_FILE, Role.GENERATOR_ENV)
        # A comma would split helm's argument, and an = the generator's entry.
        is_awkward = reference.role is Role.VALUES or "=" in relative or relative.startswith("./../")
        if is_kept or is_converted or is_awkward or posixpath.basename(relative) in KUSTOMIZATION_NAMES:
            relative = staging.alias(folder, str(place))
        staging.used.add(place)
        staging.confinement.note_reference(stored, reference)
        if reference.role is Role.RESOURCE:
            staging.resources.add(place)
        if not is_kept:
            staging.will_read(place)

        def content() -> bytes:
            with place.blamed():
                return self._content(str(place), stored, reference, lambda _: place.files.read(place.path))

        staging.put(folder, relative, content)
        return relative

    def _content(
        self, name: str, stored: Stored, reference: Reference, decrypt: Callable[[Stored], File]
    ) -> bytes:
        file = (
            stored.as_it_is()
            if _keeps_ciphertext(stored, reference)
            else _as_generated(decrypt(stored), reference)
        )
        self._staging.confinement.note_file(file, reference)
        given = self._staging.feed.file(file, is_env=reference.role is Role.GENERATOR_ENV)
        if reference.role is not Role.GENERATOR_FILE:
            self._staging.yaml_texts.append((name, given.data))
        return vetted(given.data, reference.role)

    def _download(self, url: str) -> Stored:
        self._check_may_fetch()
        data = self._context.download(url)
        return self._context.loose_opener.peel(self._name_of(url), data, is_pgp=False)

    def _check_may_fetch(self) -> None:
        settings = self._context.settings
        is_stated = settings.lockdown.no_remote_bases
        if is_stated or settings.recorded_options().no_remote_bases:
            raise LockdownError(
                "it names a remote base or file, which --no-remote-bases forbids",
                details=[] if is_stated else [settings.recorded_options().note_as_options],
                hint="copy that into the repository, or give it a source and a Kustomization of its own",
            )

    def _name_of(self, url: str) -> str:
        """Its suffix may tell its format."""
        is_secret = url in self._staging.feed.addresses
        return MASK + posixpath.splitext(url.partition("?")[0])[1] if is_secret else str(GitUrl(url))

    def _read_config(self, place: Place) -> File:
        self._staging.used.add(place)
        with place.blamed():
            return place.files.read(place.path)

    def _read_kustomization(self, place: Place) -> Object:
        file = self._read_config(place)
        document = read_kustomization(file)
        if not file.decryptions:
            return document
        _, paths = file.convert(next(tree for tree in file.trees() if tree is not None))
        named = (str(value) for path, value in leaves(document) if path in paths and _SELECTS(path))
        addresses = {each for each in named if "://" in each or parse_remote_base(each)}
        self._staging.feed.addresses |= addresses
        place.files.redactor.learn(lambda: (part for each in addresses for part in _as_errors_name(each)))
        given: Object = self._staging.feed.fields(document, Mask(paths), lambda path: not _SELECTS(path))
        return given

    def _plugins(self, folder: Place, reference: Reference) -> str:
        """Paths in a plugin's configuration start at the kustomization, wherever the configuration lies."""
        source = Place(folder.files, kustomization_in(folder.files, folder.path) or "", folder.remote)
        if reference.is_inline:
            data = reference.text.encode(errors="replace")
        elif base := self._base(folder, reference.text):
            source, data = base, self._build(base)
        elif is_web_address(reference.text):
            data = self._staging.feed.file(self._context.open_loose(self._download(reference.text))).data
        else:
            source = folder.existing_file(reference.text)
            data = self._staging.feed.file(self._read_config(source)).data
        with source.blamed():
            configs = dump_yaml(
                [self._plugin(folder, source, config) for config in _without_lists(load_yaml(data))]
            )
        if reference.is_inline:
            return configs  # inline ones run first
        relative = self._staging.alias(folder, str(source))
        self._staging.put(folder, relative, configs.encode)
        return relative

    def _plugin(self, folder: Place, source: Place, config: object) -> Object:
        if not isinstance(config, dict):
            raise InputError("a plugin's configuration must be a map")
        if ksops.is_ksops(config):
            return self._ksops(folder, source, ksops.Generator(config))
        api_version, kind = str(config.get("apiVersion")), str(config.get("kind"))
        if api_version != "builtin" or kind not in BUILT_IN_FIELDS:
            raise InputError(
                f"{kind} ({api_version}) is a plugin or a function, which keyhaul does not run",
                hint="only kustomize's built-in plugins and KSOPS generators are supported",
            )
        self._staging.confinement.copies = True
        self._rewrite(folder, config, BUILT_IN_FIELDS[kind])
        if kind == CHART_PLUGIN:
            self._stage_charts(folder, [config], config)
        return config

    def _ksops(self, folder: Place, source: Place, generator: ksops.Generator) -> Object:
        staging = self._staging
        places = {path: folder.existing_file(path) for path in generator.paths()}
        for place in places.values():
            staging.will_read(place)
        if ignored := generator.ignored_fields():
            self._context.warnings.append(
                NotHonouredError(f"not honoured: {', '.join(ignored)}", file=str(source))
            )

        def read(path: str) -> File:
            with places[path].blamed():
                file = folder.files.read(places[path].path)
            is_env = any(
                path in (each.get("envs") or ()) for each in generator.config.get("secretFrom") or ()
            )
            if path in (generator.config.get("files") or ()):
                staging.confinement.note_manifests(file)
            else:
                staging.confinement.note_entries(file, is_env=is_env)
            return staging.feed.file(file, is_env=is_env)

        relative = staging.alias(folder, str(source))
        staging.put(folder, relative, lambda: generator.generate(read))
        staging.options["--enable-alpha-plugins"] = None
        name = posixpath.basename(relative) + "ksops"
        return {
            "apiVersion": "keyhaul.dev/v1",
            "kind": "Generated",
            "metadata": {"name": name},
            "argsOneLiner": relative,
        }


def _as_errors_name(address: str) -> Iterator[str]:
    remote = parse_remote_base(address)
    for url in {address, remote.url if remote else address}:
        yield url.rstrip("/")
        with suppress(KeyhaulError):
            yield from (str(GitUrl(url)).rstrip("/"), GitUrl(url).server or url)


def _without_lists(configs: list[Any]) -> Iterator[Any]:
    for config in configs:
        is_list = dig(config, "kind") == "List" and isinstance(config.get("items"), list)
        yield from _without_lists(config["items"]) if is_list else [config]


def read_kustomization(file: File) -> Object:
    document = to_object(next((tree for tree in file.trees() if tree is not None), None))
    if not isinstance(document, dict):
        raise InputError("the kustomization is empty, or not a map")
    return document


def _as_generated(file: File, reference: Reference) -> File:
    if reference.role is Role.GENERATOR_FILE:
        return for_key(file, ksops.split_key(reference.text)[0])
    return for_key(file, "") if reference.role is Role.GENERATOR_ENV else file


def _keeps_ciphertext(stored: Stored, reference: Reference) -> bool:
    if reference.role in (Role.GENERATOR_FILE, Role.GENERATOR_ENV):
        return policy({"metadata": reference.owner.get("options")}, "decrypt") == "disabled"
    return reference.role is not Role.VALUES and stays_encrypted(stored)
