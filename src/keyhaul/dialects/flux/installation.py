"""Reads the lockdown from what installs Flux: Deployments, a FluxInstance, or the release of a chart."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import reduce
from typing import Any

from keyhaul.build.lockdown import Lockdown, Rules
from keyhaul.build.lookup import Lookup
from keyhaul.dialects.flux.arguments import Container, listed
from keyhaul.dialects.helm.chart_source import SOURCE_GROUP
from keyhaul.dialects.helm.release import is_release
from keyhaul.model import Manifest, Object, ObjectId, dig

FLUX_NAMESPACE = "flux-system"
_KUSTOMIZE, _HELM = CONTROLLERS = "kustomize-controller", "helm-controller"
_IMAGE = re.compile(r"(?:.*/)?(?:flux(?:cd)?-)?(kustomize-controller|helm-controller)(?:[:@].*)?")
_FLUX_INSTANCE = ("fluxcd.controlplane.io", "FluxInstance")
_OPERATOR = "flux-operator"
_CHARTS = ("flux2", "flux-instance")


def may_install_flux(manifest: Manifest) -> bool:
    """Needs no other object."""
    if manifest.id.type == ("apps", "Deployment"):
        return any(_of_deployment(manifest.body, "")) or bool(_operators_account(manifest.body))
    if is_release(manifest.id):
        return "flux" in f"{manifest.id.name} {_chart_name(manifest)}"
    return manifest.id.type == _FLUX_INSTANCE


def read_lockdown(manifests: Iterable[Manifest], namespace: str, lookup: Lookup) -> Lockdown:
    """`lookup` has a release's source and values. Raises if those cannot be read."""
    containers: list[Container] = []
    account = ""
    for manifest in manifests:
        home = manifest.placed(namespace).namespace
        if is_release(manifest.id):
            containers += _of_release(manifest, home, lookup)
            account = account or _operators_account_in_release(manifest, home, lookup)
        elif manifest.id.type == _FLUX_INSTANCE:
            containers += _of_instance(manifest.body.get("spec"), home)
        else:
            containers += _of_deployment(manifest.body, home)
            account = account or _operators_account(manifest.body)
    return Lockdown(
        replace(_of_shards(containers, _KUSTOMIZE), set_account=account), _of_shards(containers, _HELM)
    )


def read_live_lockdown(deployments: Iterable[Object], *, has_all_shards: bool = True) -> Lockdown:
    """From those in Flux's namespace, whether or not they are scaled to 0."""
    deployments = list(deployments)
    account = next(filter(None, map(_operators_account, deployments)), "")
    containers = [each for body in deployments for each in _of_deployment(body, FLUX_NAMESPACE)]
    rules = [_of_shards(containers, name) for name in CONTROLLERS]
    kustomize, helm = rules if has_all_shards else [replace(each, selectors=()) for each in rules]
    kustomize = replace(kustomize, set_account=account)
    return Lockdown(kustomize, helm, origin="cluster") if containers else Lockdown()


def _operators_account(deployment: Object) -> str:
    """The one that the Flux Operator gives a ResourceSet that names none."""
    for each in listed(dig(deployment, "spec", "template", "spec", "containers")):
        if re.fullmatch(rf"(?:.*/)?{_OPERATOR}(?:[:@].*)?", str(dig(each, "image"))):
            words = " ".join(map(str, [*listed(dig(each, "command")), *listed(dig(each, "args"))]))
            given = re.findall(r"--default-service-account[= ](\S*)", words)
            env = {str(dig(one, "name")): dig(one, "value") for one in listed(dig(each, "env"))}
            return str(env.get("DEFAULT_SERVICE_ACCOUNT") or (given[-1] if given else ""))
    return ""


def _operators_account_in_release(manifest: Manifest, namespace: str, lookup: Lookup) -> str:
    spec = manifest.body.get("spec")
    may_be_set = dig(spec, "values", "multitenancy") or dig(spec, "valuesFrom")
    if not may_be_set or chart_of(manifest, namespace, lookup) != _OPERATOR:
        return ""
    tenancy = values_of(manifest, namespace, lookup).get("multitenancy")
    return str(dig(tenancy, "defaultServiceAccount") or _OPERATOR) if dig(tenancy, "enabled") else ""


def _of_shards(containers: list[Container], controller: str) -> Rules:
    shards = [each.rules() for each in containers if each.controller == controller]
    selectors = [selector for each in shards for selector in each.selectors]
    return replace(
        reduce(Rules.tightened_by, shards, Rules()),
        selectors=tuple(selectors) if len(selectors) == len(shards) else (),
        only_namespace=shards[0].only_namespace if len({each.only_namespace for each in shards}) == 1 else "",
    )


def _of_deployment(body: Object, namespace: str) -> Iterator[Container]:
    for index, each in enumerate(listed(dig(body, "spec", "template", "spec", "containers"))):
        image = _IMAGE.fullmatch(str(dig(each, "image")))
        name = image[1] if image else str(dig(body, "metadata", "name"))
        if image or (index == 0 and name in CONTROLLERS):
            words = [*listed(dig(each, "command")), *listed(dig(each, "args"))]
            yield Container(name, namespace, words, listed(dig(each, "env")))


def _lockdown_flags(account: Any) -> list[Any]:
    return ["--no-cross-namespace-refs", f"--default-service-account={account or 'default'}"]


def _of_instance(spec: Any, namespace: str) -> Iterator[Container]:
    cluster = dig(spec, "cluster")
    for name in CONTROLLERS:
        container = Container(name, namespace)
        if dig(cluster, "multitenant") in (True, "true"):
            container.args += _lockdown_flags(dig(cluster, "tenantDefaultServiceAccount"))
            container.args += ["--no-remote-bases"] * (name == _KUSTOMIZE)
        if dig(cluster, "multitenantWorkloadIdentity") in (True, "true"):
            container.args.append("--default-decryption-service-account=default")
        container.patch(dig(spec, "kustomize", "patches"))
        yield container


def _chart_name(manifest: Manifest) -> str:
    spec = manifest.body.get("spec")
    return str(dig(spec, "chart", "spec", "chart") or dig(spec, "chartRef", "name") or "")


def chart_of(manifest: Manifest, namespace: str, lookup: Lookup) -> str:
    name = _chart_name(manifest)
    if reference := dig(manifest.body, "spec", "chartRef"):
        where = str(dig(reference, "namespace") or namespace)
        if source := lookup.rendered.get(ObjectId(SOURCE_GROUP, str(dig(reference, "kind")), where, name)):
            name = str(dig(source.body, "spec", "url") or dig(source.body, "spec", "chart"))
    return name.rstrip("/").rpartition("/")[2]


def _of_release(manifest: Manifest, namespace: str, lookup: Lookup) -> Iterator[Container]:
    if (chart := chart_of(manifest, namespace, lookup)) not in _CHARTS:
        return
    values = values_of(manifest, namespace, lookup)
    namespace = str(dig(manifest.body, "spec", "targetNamespace") or namespace)
    if chart == "flux-instance":
        yield from _of_instance(values.get("instance"), namespace)
        return
    for name, key in ((_KUSTOMIZE, "kustomizeController"), (_HELM, "helmController")):
        own = values.get(key) or values.get(key.lower())  # as the chart spelt it before 2.0
        container = Container(name, namespace, env=listed(dig(own, "extraEnv")).copy())
        if dig(values, "multitenancy", "enabled"):
            container.args += _lockdown_flags(dig(values, "multitenancy", "defaultServiceAccount"))
        if values.get("watchAllNamespaces", values.get("watchallnamespaces")) in (False, "false"):
            container.args.append("--watch-all-namespaces=false")
        container.args += listed(
            dig(own, "container", "additionalArgs") or dig(own, "container", "additionalargs")
        )
        for renderer in listed(dig(manifest.body, "spec", "postRenderers")):
            container.patch(dig(renderer, "kustomize", "patches"))
        yield container


def values_of(manifest: Manifest, namespace: str, lookup: Lookup) -> Object:
    from keyhaul.dialects.helm.units import read_release
    from keyhaul.dialects.helm.values import merge_values
    from keyhaul.yamlio.tree import decode

    release, texts = read_release(manifest, namespace), []
    for source in release.values_from:
        holder = ObjectId("", source.kind, source.namespace, source.name)
        if (data := (lookup.data(holder) or {}).get(source.key)) is not None:
            texts.append((source._replace(is_secret=lookup.is_secret(holder, source.key)), decode(data)))
        elif lookup.cluster and not source.optional:
            raise lookup.missing(holder)
    return merge_values(release.values, texts)
