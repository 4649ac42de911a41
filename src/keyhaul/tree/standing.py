"""What the lockdown and the operator's grants come to for one declared object."""

from typing import Any

from keyhaul.build.context import RenderSettings
from keyhaul.build.lockdown import Author, Rules, Standing
from keyhaul.dialects.helm.chart_source import SOURCE_GROUP
from keyhaul.dialects.helm.release import V2_GROUP
from keyhaul.dialects.kinds import CONTROLLER_ACCOUNTS, KUSTOMIZATION, RESOURCE_SET
from keyhaul.label_selectors import selects
from keyhaul.model import SECRET, Manifest, ObjectId, dig
from keyhaul.secrets.keys.withheld import Withholding

_SOURCE_REFS = (("sourceRef",), ("chartRef",), ("chart", "spec", "sourceRef"))


def is_flux(object_id: ObjectId) -> bool:
    return object_id.type in (KUSTOMIZATION, (V2_GROUP, "HelmRelease"))


def named_account(manifest: Manifest) -> str:
    return str(dig(manifest.body, "spec", "serviceAccountName") or "")


def source_of(manifest: Manifest, namespace: str) -> ObjectId | None:
    spec = manifest.body.get("spec")
    if not (found := next(filter(None, (dig(spec, *path) for path in _SOURCE_REFS)), None)):
        return None
    where = str(dig(found, "namespace") or namespace)
    return ObjectId(SOURCE_GROUP, str(dig(found, "kind")), where, str(dig(found, "name")))


def standing_of(
    manifest: Manifest, object_id: ObjectId, rules: Rules, author: Author, settings: RenderSettings
) -> Standing:
    namespace, standing, is_tenant = object_id.namespace, Standing(), author.is_tenant
    source = source_of(manifest, namespace)
    if is_flux(object_id):
        named = named_account(manifest)
        standing = Standing(
            "" if named else rules.default_account,
            _refusal(manifest, namespace, source, rules),
            rules.no_remote_bases and object_id.type == KUSTOMIZATION,
            no_cross_namespace_refs=rules.no_cross_namespace_refs
            and bool(source and source.kind == "ExternalArtifact"),
        )
        account = named or rules.default_account
        is_tenant |= bool(account) and (namespace, account) not in CONTROLLER_ACCOUNTS
    elif object_id.type == RESOURCE_SET and not named_account(manifest):
        standing = Standing(rules.set_account)
    # A grant is for what the platform wrote. Otherwise a tenant could take the name that has one.
    if not author.repository_of and (not is_tenant or settings.shares_keys_with(namespace, source)):
        return standing
    standing = standing._replace(
        withholding=Withholding(author.repository_of or namespace),
        is_from_tenant=bool(author.repository_of),
        home=author.home,
    )
    decryption = dig(manifest.body, "spec", "decryption") if object_id.type == KUSTOMIZATION else None
    return _with_flux_keys(standing, decryption, rules) if dig(decryption, "provider") == "sops" else standing


def _with_flux_keys(standing: Standing, decryption: Any, rules: Rules) -> Standing:
    """Without Flux's manifests, only the platform's word shows that the controller had keys of its own."""
    assert standing.withholding
    is_presumed = not rules.is_installed and not standing.is_from_tenant
    has_secret = bool(dig(decryption, "secretRef"))
    has_account = rules.has_decryption_account or dig(decryption, "serviceAccountName")
    namespace, _, name = rules.age_secret.partition("/")
    return standing._replace(
        withholding=standing.withholding._replace(
            lends_age=not has_secret and not name and (rules.has_age_key or is_presumed),
            lends_services=not has_account and (rules.is_installed or is_presumed),
        ),
        age_secret=ObjectId(*SECRET, namespace, name) if name and not has_secret else None,
    )


def _refusal(
    manifest: Manifest, namespace: str, source: ObjectId | None, rules: Rules
) -> tuple[str, str] | None:
    if rules.no_cross_namespace_refs and source and source.namespace != namespace:
        return (
            f"its source {source} is in another namespace, which --no-cross-namespace-refs forbids",
            f"declare a source in {namespace}",
        )
    if rules.only_namespace not in ("", namespace):
        return (
            f"the repository's Flux has --watch-all-namespaces=false, and serves only {rules.only_namespace}",
            "move it there, or take that argument away",
        )
    labels = dig(manifest.body, "metadata", "labels")
    if rules.selectors and not any(selects(each, labels) for each in rules.selectors):
        return (
            "its labels match no --watch-label-selector of the repository's Flux",
            "label it, or declare the controller of its shard",
        )
    return None
