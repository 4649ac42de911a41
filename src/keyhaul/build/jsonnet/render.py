"""The objects of a Jsonnet file, masked wherever a run on decoys gives something else."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from keyhaul import limits
from keyhaul.activity import doing
from keyhaul.build.context import Context
from keyhaul.build.documents import manifests_in_output
from keyhaul.build.jsonnet.evaluator import JsonnetError, evaluate
from keyhaul.build.jsonnet.imports import Imports, name_of
from keyhaul.build.path_options import JsonnetVariable
from keyhaul.build.plain import ARGOCD_MARKER
from keyhaul.errors import InputError, KeyhaulError, LimitError, located
from keyhaul.masking.feed import Feed
from keyhaul.masking.witness import Witness
from keyhaul.masking.words import vouch
from keyhaul.model import Manifest, Skipped, Unit
from keyhaul.yamlio.allowance import check_count
from keyhaul.yamlio.parse import count_json

_NOT_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_MOST_LINES = 20


class JsonnetOptions(NamedTuple):
    libraries: Sequence[str]
    """Folders from the repository's root."""
    variables: Callable[[Feed], Sequence[JsonnetVariable]]


def render_jsonnet(context: Context, paths: Sequence[str], options: JsonnetOptions, unit: Unit) -> None:
    """Reads on after a bad file, so that one run names them all."""
    with doing("evaluating Jsonnet", len(paths)) as progress:
        for path in paths:
            try:
                with located(path):
                    unit.add(_objects(context, path, options))
            except KeyhaulError as error:
                unit.errors.append(error)
            progress.done += 1


def imported_by(context: Context, path: str, options: JsonnetOptions) -> list[str]:
    """With the file itself, and as far as it can be evaluated."""
    imports = Imports(context.files, options.libraries, Feed())
    with suppress(KeyhaulError):
        _output(context, path, options.variables(Feed()), imports)
    return list(imports.paths)


def _objects(context: Context, path: str, options: JsonnetOptions) -> Sequence[Manifest | Skipped]:
    files, feed = context.files, Feed()
    if ARGOCD_MARKER.encode() in files.peek(files.resolve(path)).data:
        return [Skipped(path, f"marked {ARGOCD_MARKER}")]

    def run(given: Feed) -> bytes:
        return _output(context, path, options.variables(given), Imports(files, options.libraries, given))

    def decoys() -> bytes:
        return run(Feed(gives_decoys=True))

    try:
        manifests = list(manifests_in_output(context, path, run(feed)))
    except KeyhaulError as error:
        if isinstance(error, JsonnetError):
            error.lacks_a_file = feed.lacks_a_file
        if feed.secrets and not context.settings.shows_secrets:
            vouch(error, decoys)
        raise
    if not manifests:
        return [Skipped(path, "it gives no object")]
    return Witness.of(decoys).masking(manifests, files.redactor) if feed.secrets else manifests


def _output(context: Context, path: str, variables: Sequence[JsonnetVariable], imports: Imports) -> bytes:
    kinds: dict[str, dict[str, str]] = {}
    for each in {(each.is_argument, each.name): each for each in variables}.values():
        if re.search("[\0\ud800-\udfff]", each.name + each.value):
            raise InputError("a Jsonnet variable must be UTF-8 text with no NUL")
        kind = f"{'tla' if each.is_argument else 'ext'}_{'codes' if each.is_code else 'vars'}"
        kinds.setdefault(kind, {})[each.name] = each.value
    text = imports.read(context.files.resolve(path)).decode(errors="replace")
    try:
        return _as_documents(evaluate(name_of(path), text, kinds, imports, context.settings.build_seconds))
    except JsonnetError as error:
        words = context.files.redactor.scrub("\n".join(error.words))
        error.details = tuple(words.splitlines()[:_MOST_LINES])
        raise


def _as_documents(output: str) -> bytes:
    """As in Argo CD: one object or a list of them, in which null counts for nothing."""
    check_count(count_json(output, limits.file_values()))
    try:
        value = json.loads(output)
    except RecursionError:
        raise LimitError(f"its values are nested more than {limits.NESTING} deep") from None
    objects = [each for each in (value if isinstance(value, list) else [value]) if each is not None]
    if not all(isinstance(each, dict) and each.get("kind") for each in objects):
        raise InputError(
            "it must give an object that has a kind, or a list of such objects",
            hint="if it is only for other files to import, name it .libsonnet",
        )
    text = "".join(f"--- {json.dumps(each, ensure_ascii=False)}\n" for each in objects)
    return _NOT_IN_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", text).encode()
