"""Whether a unit that has no build could declare a project that the tree seems to lack."""

import re
from contextlib import suppress
from functools import cached_property

from keyhaul.build.context import Context
from keyhaul.build.place import Place
from keyhaul.dialects.argo.paths import walk
from keyhaul.dialects.argo.project import DEFAULT
from keyhaul.dialects.kinds import APP_PROJECT, APPLICATION_SET
from keyhaul.errors import KeyhaulError
from keyhaul.model import Manifest, ObjectId, dig
from keyhaul.source.snapshot import Kind
from keyhaul.tree.argo.survey import Declarer, Survey

_TEXT = re.compile(r"\.(ya?ml|json|tpl)$")
_PLUGIN = re.compile(rb"(?m)^ *(?:kind: ConfigManagementPlugin|cmp:)\s*$")
_INSTALLS = re.compile(rb"(?m)^[- ]*(?:kind: ArgoCD|(?:name|chart): [\"']?argo-cd[\"']?)\s*$")


class Suspect:
    def __init__(self, context: Context, survey: Survey, declarer: Declarer) -> None:
        self._context, self._survey, self.declarer = context, survey, declarer

    def could_declare(self, object_id: ObjectId, *, is_missing: bool) -> bool:
        """A project that is named and `is_missing` could come from any unit that has the right.

        Most trees never declare the rest. For those it takes a sign, or each typo would stop every unit.
        """
        if not self._survey.may_declare(self.declarer, object_id):
            return False
        is_project, is_new = object_id.type == APP_PROJECT, self.declarer.objects is None
        if is_project and is_missing and object_id.name != DEFAULT:
            return True
        name = re.compile(rb"name\W+" + re.escape(object_id.name.encode()) + rb"(?![-.\w])")
        if any(object_id.kind.encode() in text and name.search(text) for text in self._texts or ()):
            return True
        if not is_project and is_new and any(map(_INSTALLS.search, self._texts or ())):
            with suppress(KeyhaulError):  # the Applications report that
                return self._survey.installation.data(object_id.name) is None
        is_aimed_there = self.declarer.destination.namespace == object_id.namespace
        return is_new and is_aimed_there and self._texts is None

    def could_define_discovery(self, object_id: ObjectId) -> bool:
        """A plugin that would claim sources, which without it would be rendered as something else."""
        return (
            self.declarer.objects is None
            and any(
                _PLUGIN.search(text) and b"discover:" in text and b"keyhaul" not in text
                for text in self._texts or ()
            )
            and self._survey.may_declare(self.declarer, object_id)
        )

    @cached_property
    def _texts(self) -> list[bytes] | None:
        """Its files as they are stored. None if they are not in the source that is being synced."""
        files = self._context.synced
        texts: list[bytes] | None = None
        for path in _paths(self.declarer.manifest) if self.declarer.manifest else [self.declarer.name]:
            with suppress(KeyhaulError):
                if (folder := Place(files, "").follow(path)).kind is Kind.FOLDER:
                    found = walk(folder, lambda each: not each.startswith("."))
                    names = (each for each, kind in found if kind is Kind.FILE and _TEXT.search(each))
                    texts = texts or []
                    texts.extend(files.snapshot.content(folder.follow(each).path) for each in names)
        return texts


def _paths(manifest: Manifest) -> list[str]:
    spec = manifest.body.get("spec")
    if manifest.id.type == APPLICATION_SET:
        return []
    sources = dig(spec, "sources")
    places = [spec, dig(spec, "source"), *(sources if isinstance(sources, list) else ())]
    return [str(path) for each in places if (path := dig(each, "path"))]
