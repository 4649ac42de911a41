"""A commit's message and the branch that it is pushed to, from Image Updater's templates."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from keyhaul.build.context import Context
from keyhaul.dialects.argo.sets.templating import Templates
from keyhaul.images.argo.config import NAME, TEMPLATE
from keyhaul.images.argo.naming import host_and_path
from keyhaul.images.model import Change
from keyhaul.model import Object

_HIDDEN = "encrypted"
"""It must be fit for the name of a branch."""
_LONGEST_BRANCH = 255


class Shown(NamedTuple):
    name: str
    alias: str
    old: str
    new: str

    @classmethod
    def of(cls, change: Change, name: str, alias: str) -> "Shown":
        tags = [each.digest or each.tag for each in (change.place.current, change.new)]
        return cls(host_and_path(name)[1], alias, *([_HIDDEN] * 2 if change.place.is_secret else tags))


def message(context: Context, template: str, application: str, changes: Sequence[Shown]) -> str:
    if not template.strip():
        lines = [f"updates image {each.name} tag '{each.old}' to '{each.new}'\n" for each in changes]
        return f"build: automatic update of {application}\n\n{''.join(lines)}"
    listed = [{"Image": each.name, "OldTag": each.old, "NewTag": each.new, "Labels": {}} for each in changes]
    return _filled(context, template, {"AppName": application, "AppChanges": listed}, f"{TEMPLATE} in {NAME}")


def branch(
    context: Context, template: str, namespace: str, application: str, changes: Sequence[Shown]
) -> str:
    summed = "".join(f"{each.name}-{each.old}-{each.new}," for each in changes)
    data = {
        "AppNamespace": namespace,
        "AppName": application,
        "Images": [
            {"Name": each.name, "Alias": each.alias, "OldTag": each.old, "NewTag": each.new}
            for each in changes
        ],
        "SHA256": hashlib.sha256(summed.encode()).hexdigest(),
    }
    return _filled(context, template, data, "the branch to push to")[:_LONGEST_BRANCH]


def _filled(context: Context, template: str, data: Object, where: str) -> str:
    return str(Templates(context, is_go=True).fill(template, [data], where)[0])
