"""The plugins in the ConfigMaps of Argo CD's namespace."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from keyhaul.build.context import Context
from keyhaul.build.schema import Spec, read_spec
from keyhaul.dialects.argo.installation import SETTINGS, Installation
from keyhaul.dialects.argo.knowledge import answer
from keyhaul.errors import InputError
from keyhaul.model import dig
from keyhaul.yamlio.objects import load_yaml

_KIND, _OLD_KEY = "ConfigManagementPlugin", "configManagementPlugins"
_DECLARES = re.compile(rf"""(?m)(?:^\ufeff?[ \t]*kind|"kind"): *["']?{_KIND}\b""")
_DISCOVERS = re.compile(r'(?m)^[ \t]*discover:|"discover":')
_SHELLS = ("sh", "bash")
_ONLY_BUILDS = re.compile(r"kustomize build(?: +(?:--enable-(?:helm|alpha-plugins|exec)|\./?))*")


class Command(Spec, frozen=True):
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()

    @property
    def words(self) -> tuple[str, ...]:
        return (*self.command, *self.args) if self.command else ()

    @property
    def script(self) -> str | None:
        """If it only gives one to a shell."""
        words = self.words
        is_script = len(words) == 3 and words[0].rpartition("/")[2] in _SHELLS and words[1] == "-c"
        return words[2].strip() if is_script else None


class Find(Command, frozen=True):
    glob: str = ""


class Discover(Spec, frozen=True):
    file_name: str = ""
    find: Find = Find()

    @property
    def is_defined(self) -> bool:
        return bool(self.file_name or self.find.glob or self.find.command)


class PluginSpec(Spec, frozen=True):
    version: str = ""
    init: Command = Command()
    generate: Command = Command()
    discover: Discover = Discover()


class Definition(NamedTuple):
    name: str
    """With its version, as an Application writes it."""
    spec: PluginSpec
    is_secret: bool = False

    @property
    def is_keyhaul(self) -> bool:
        return self.spec.generate.words[:3] == ("keyhaul", "argocd", "generate")

    @property
    def only_builds(self) -> bool:
        """It exists to give `kustomize build` its flags, or KSOPS."""
        generate = self.spec.generate
        return not self.spec.init.words and bool(
            _ONLY_BUILDS.fullmatch(generate.script or " ".join(generate.words))
        )


def plugins_of(context: Context) -> tuple[Definition, ...]:
    """In the order in which Argo CD tries them."""
    given = context.ask(answer, _defined, ())
    if given and given.error:
        raise given.error.at(None)
    return given.value if given else ()


def _defined(installation: Installation) -> tuple[Definition, ...]:
    found: dict[str, Definition] = {}
    for object_id, manifest in installation.lookup.matching("ConfigMap").items():
        for key, text in (manifest.body.get("data") or {}).items():
            is_old = object_id.name == SETTINGS and key == _OLD_KEY
            if not isinstance(text, str) or not (is_old or _KIND in text):
                continue
            if doubt := installation.doubts.get(object_id):
                raise InputError(doubt)
            defined = list(_in_text(text, is_old=is_old))
            if not defined and _DECLARES.search(text) and _DISCOVERS.search(text):
                raise InputError(
                    f"{object_id} holds a plugin that is not valid, and its `discover` may claim this source",
                    hint="mend its YAML; it needs metadata.name and spec.generate.command",
                )
            for each in defined:
                each = each._replace(is_secret=manifest.mask.hides(("data", key)))
                if found.setdefault(each.name, each).spec != each.spec:
                    raise InputError(f"{object_id} defines a plugin whose name another has too")
    return tuple(sorted(found.values(), key=lambda each: f"{each.name}.sock"))


def _in_text(text: str, *, is_old: bool) -> Iterator[Definition]:
    """Those that are valid."""
    documents: list[Any] = []
    with suppress(InputError):
        documents = load_yaml(text.encode(errors="replace"))
    if is_old:
        listed = documents[0] if documents and isinstance(documents[0], list) else []
        written = [(dig(each, "name"), each) for each in listed]
    else:
        documents = [each for each in documents if dig(each, "kind") == _KIND]
        written = [(dig(each, "metadata", "name"), each.get("spec")) for each in documents]
    for name, fields in written:
        if name and isinstance(fields, dict):
            with suppress(InputError):
                spec, _ = read_spec(fields | {"version": str(fields.get("version") or "")}, PluginSpec)
                if spec.generate.words:
                    yield Definition(f"{name}-{spec.version}" if spec.version else str(name), spec)
