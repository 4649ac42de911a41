"""Finds a ResourceSet's providers, and combines their inputs with its own."""

import itertools
import math
import unicodedata
import zlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple
from urllib.parse import quote

from keyhaul.build.context import Context
from keyhaul.build.lookup import AwaitedError, Lookup
from keyhaul.dialects.kinds import INPUT_PROVIDER
from keyhaul.dialects.operator.policy import GROUP, is_selected
from keyhaul.dialects.operator.set_spec import Strategy
from keyhaul.errors import InputError, LimitError
from keyhaul.label_selectors import Selector
from keyhaul.model import Manifest, Object, ObjectId

_MOST_PERMUTATIONS = 10_000


class Provider(NamedTuple):
    id: ObjectId
    body: Object
    manifest: Manifest | None


def find_providers(
    context: Context, lookup: Lookup, namespace: str, names: Iterable[str], selectors: tuple[Selector, ...]
) -> list[Provider]:
    """In the order of their names. What the repository declares hides the cluster's copy."""
    ids = {ObjectId(*INPUT_PROVIDER, namespace, name) for name in names}
    if selectors:
        if (
            not lookup.is_complete
            and (rest := ObjectId(*INPUT_PROVIDER, namespace, "")) not in lookup.given_up
        ):
            raise AwaitedError(rest)
        live = context.ask_the_cluster(_live_labels, namespace) if context.settings.cluster else {}
        declared = {key: each.body for key, each in lookup.matching(INPUT_PROVIDER[1]).items()}
        ids |= {
            key
            for key, body in (live | declared).items()
            if key[:3] == (*INPUT_PROVIDER, namespace) and is_selected(selectors, body)
        }
    providers = []
    for each in sorted(ids):
        if (body := lookup.find(each)) is None:
            raise lookup.missing(each)
        providers.append(Provider(each, body, lookup.rendered.get(each)))
    return providers


def _live_labels(context: Context, namespace: str) -> dict[ObjectId, Object]:
    assert context.settings.cluster
    path = f"/apis/{GROUP}/v1/namespaces/{quote(namespace, safe='')}/resourcesetinputproviders"
    (reply,) = context.settings.cluster.replies((), [path])
    if reply.status not in (200, 404):
        failure = InputError(f"the cluster's input providers cannot be listed: {reply.body['message']}")
        failure.temporary = reply.status != 403
        raise failure
    found = [each["metadata"] for each in reply.body.get("items", ())]
    return {
        ObjectId(*INPUT_PROVIDER, namespace, each["name"]): {"metadata": {"labels": each.get("labels")}}
        for each in found
    }


def combined(strategy: Strategy, exported: Sequence[tuple[ObjectId, Sequence[Object]]]) -> list[Object]:
    """The ResourceSet's own inputs come first."""
    groups = [(by.name, [each | {"provider": _reference(by)} for each in sets]) for by, sets in exported]
    if strategy.name != "Permute":
        return [each for _, sets in groups for each in sets]
    groups = [(_as_key(name), sets) for name, sets in groups if sets or strategy.include_empty_providers]
    if math.prod(len(sets) for _, sets in groups) > _MOST_PERMUTATIONS:
        raise LimitError(f"its inputs have more than {_MOST_PERMUTATIONS:,} permutations")
    permutations = []
    for choice in itertools.product(*(range(len(sets)) for _, sets in groups)) if groups else ():
        chosen = list(zip(groups, choice, strict=True))
        label = "/".join(f"{key}={index}" for (key, _), index in chosen)
        scoped: Object = {key: sets[index] for (key, sets), index in chosen}
        permutations.append(scoped | {"id": str(zlib.adler32(label.encode()))})
    return permutations


def _reference(by: ObjectId) -> Object:
    return {"apiVersion": f"{GROUP}/v1", "kind": by.kind, "name": by.name, "namespace": by.namespace}


def _as_key(name: str) -> str:
    spaced = "".join(" " if unicodedata.category(each)[0] in "PZ" else each for each in name.lower())
    words = ("".join(each for each in word if each.isascii() and each.isalnum()) for word in spaced.split())
    return "_".join(filter(None, words))
