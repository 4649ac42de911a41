"""The cluster generator: a set of parameters for each cluster that Argo CD would know."""

from collections.abc import Mapping
from typing import Any

import msgspec

from keyhaul.build.schema import Spec
from keyhaul.build.selector import LabelSelector
from keyhaul.dialects.argo.clusters import KnownCluster, known_clusters, promised_clusters, why_unlisted
from keyhaul.dialects.argo.sets.parameters import Texts, normalized
from keyhaul.dialects.argo.sets.run import Run
from keyhaul.errors import InputError
from keyhaul.masking.decoys import decoy
from keyhaul.model import Object


class _Clusters(Spec, frozen=True):
    selector: LabelSelector = LabelSelector()
    flat_list: bool = False
    values: dict[str, str] = msgspec.field(default_factory=dict)
    template: Object = msgspec.field(default_factory=dict)


def from_clusters(run: Run, written: Any, where: str) -> list[Object]:
    spec, context, lookup = run.read(written, _Clusters, where), run.around.context, run.around.lookup
    known = known_clusters(context, lookup)
    if refusal := why_unlisted(context):
        raise InputError(
            f"it is not known which clusters there are: {refusal}",
            key_path=(where,),
            hint="let keyhaul list the Secrets in Argo CD's namespace",
        )
    run.notes.lacks_live_clusters = not context.settings.cluster
    found = {each.secret for each in known}
    for secret, labels in promised_clusters(context, lookup).items():
        if secret not in found and ("{{" in str(labels) or spec.selector.matches(labels)):
            state = "has not been made yet" if context.settings.cluster else "is made only in a cluster"
            run.notes.doubts.append(f"the cluster's {secret} {state}")
    # A cluster with no Secret has no labels, and Argo CD takes it only if nothing is asked of them.
    chosen = [
        each
        for each in known
        if (spec.selector.matches(each.labels) if each.secret else spec.selector.is_empty)
    ]
    sets = [_parameters(run, each) for each in _one_for_each_name(chosen)]
    sets = run.templates.with_values(sets, spec.values, where)
    return [{"clusters": sets}] if spec.flat_list else sets


def _one_for_each_name(clusters: list[KnownCluster]) -> list[KnownCluster]:
    return list({(each.name, bool(each.secret)): each for each in clusters}.values())


def _parameters(run: Run, cluster: KnownCluster) -> Object:
    """The names of a cluster and of its project are shown, as all names are."""

    def fed(text: str, *paths: tuple[str, ...]) -> str:
        return run.feed.either(text, decoy(text)) if any(map(cluster.mask.hides, paths)) else text

    def fed_all(part: str, texts: Mapping[str, str]) -> Texts:
        return Texts({key: fed(each, ("metadata", part, key)) for key, each in texts.items()})

    parameters: Object = {
        "name": cluster.name,
        "nameNormalized": normalized(cluster.name),
        "server": fed(cluster.server, ("data", "server"), ("stringData", "server")),
        "project": cluster.project,
    }
    if not cluster.secret:
        return parameters
    parts = {"annotations": cluster.annotations, "labels": cluster.labels}
    metadata = {part: fed_all(part, texts) for part, texts in parts.items() if texts}
    if run.templates.is_go:
        return parameters | {"metadata": metadata}
    return parameters | {
        f"metadata.{part}.{key}": text for part, texts in metadata.items() for key, text in texts.items()
    }
