"""Keeps stand-ins for what no key opened away from the cluster, and out of the comparison."""

import re
from dataclasses import replace

from keyhaul.build.rendered import Rendered
from keyhaul.dialects.helm.inputs import Inputs
from keyhaul.dialects.helm.release import Release, is_release
from keyhaul.errors import KeyhaulError, NoKeyError
from keyhaul.model import Manifest, Unit
from keyhaul.secrets.stand_in import holds_stand_in
from keyhaul.yamlio.objects import leaves

_REASON = "cannot be compared with the cluster: it is made from a file that no key opens"
_UNKNOWN = "cannot be compared with the cluster: no key opens it"
_HINT = "pass --keys, or compare with another commit by --base"
_HASHED_NAME = re.compile(r".*-[2456789bcdfghkmt]{10}")


def withhold_unopened(rendered: Rendered, *, delegates_releases: bool) -> list[KeyhaulError]:
    """The rest of a unit is still compared, unless the stand-ins could have changed it too."""
    files = {file.path for file in rendered.stood_in}
    errors: list[KeyhaulError] = []
    for unit in rendered.units if files else ():
        doubtful = [each for each in unit.manifests if not each.unsent and _is_doubtful(each, files)]
        if any(_affects_others(unit, each) for each in doubtful):
            unit.fail(*map(_error, doubtful))
            continue
        # A release that is withheld would look removed. It is stopped once its inputs are known.
        withheld = {id(each): each for each in doubtful if delegates_releases or not is_release(each.id)}
        errors += map(_error, withheld.values())
        unit.manifests = [
            replace(each, unsent="no key opens it") if id(each) in withheld else each
            for each in unit.manifests
        ]
    # Of a file that is encrypted as a whole, not even the objects are known.
    named = {each.file for each in errors + rendered.errors} | {each.file for each in rendered.manifests}
    return errors + [NoKeyError(_UNKNOWN, file=file, hint=_HINT) for file in sorted(files - named)]


def refuse_unopened(rendered: Rendered, release: Release, inputs: Inputs) -> None:
    if not (files := {file.path for file in rendered.stood_in}):
        return
    texts = [data.decode("latin-1") for data in inputs.chart.members.values()]
    if (
        _is_doubtful(release.manifest, files)
        or holds_stand_in([inputs.values, texts])
        or any(value is False for _, value in inputs.secret_values())
    ):
        raise NoKeyError(_REASON, hint=_HINT)


def _is_doubtful(manifest: Manifest, files: set[str]) -> bool:
    """The stand-in for a boolean is a plain false."""
    return holds_stand_in([manifest.body, [path[-1] for path in manifest.mask.keys]]) or any(
        (value is False or manifest.file in files) and manifest.mask.hides(path)
        for path, value in leaves(manifest.body)
    )


def _affects_others(unit: Unit, manifest: Manifest) -> bool:
    """Under a wrong name, the real object would look removed. And hooks run when any object changes."""
    spec = manifest.body.get("spec") if is_release(manifest.id) else None
    names = [value for key, value in spec.items() if key != "values"] if isinstance(spec, dict) else []
    return (
        holds_stand_in([*manifest.id, *names])
        or bool(manifest.built_by and _HASHED_NAME.fullmatch(manifest.id.name))
        or any(each.hook for each in unit.manifests)
    )


def _error(manifest: Manifest) -> KeyhaulError:
    subject = manifest.id.kind if holds_stand_in(list(manifest.id)) else str(manifest.id)
    return NoKeyError(_REASON, hint=_HINT).at(manifest.file, manifest.line, subject)
