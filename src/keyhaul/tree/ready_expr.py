"""`dependsOn[].readyExpr`: which expressions keyhaul can answer for a unit that is not in the cluster."""

import re
from collections.abc import Iterable
from typing import Any

from keyhaul.build.cel import Expression
from keyhaul.errors import InputError
from keyhaul.model import Manifest, dig

_VARIABLES = ("dep", "self")
_DECLARED = re.compile(
    r"\b(?:dep|self)\.\??(?:spec|metadata\.\??(?:labels|annotations))(?:\.\??\w+|\[[^\]]*\])*"
)
_ONLY_IN_A_CLUSTER = {
    "metadata": "uid resourceVersion creationTimestamp finalizers managedFields ownerReferences",
    "status": """
        inventory lastAppliedOriginRevision lastHandledReconcileAt lastHandledForceAt lastHandledResetAt
        helmChart failures installFailures upgradeFailures lastAttemptedConfigDigest
        lastAttemptedRevisionDigest lastAttemptedValuesChecksum lastAttemptedReleaseActionDuration
        observedCommonMetadataDigest observedPostRenderersDigest
    """,
    "conditions": "message lastTransitionTime",
    "history": """
        digest configDigest ociDigest firstDeployed lastDeployed deleted testHooks firstReconciled
        lastReconciled lastReconciledDuration lastReconciledStatus totalReconciliations
    """,
}
_NUMBERED_GENERATION = re.compile(
    r"[gG]eneration(?!(?:>0|>=[01]|[!=]=-1)\b)[-+<>=!]+\d|\d[<>=!]+[\w.]*[gG]eneration"
)
_OWN_GENERATION = re.compile(r"\bself\.\??metadata\.\??generation\b")
_REVISION = r"dep\.status\.last(?:Applied|Attempted)Revision"
_WHATEVER_ITS_FORM = re.compile(rf"""has\({_REVISION}\)|{_REVISION}[!=]=(?:{_REVISION}(?!\.)|''|"")""")
_ADDITIVE = re.compile(r"AdditiveCELDependencyCheck=(?:true|True|TRUE|t|T|1)\b")
_CONTROLLERS = {"Kustomization": "kustomize-controller", "HelmRelease": "helm-controller"}


def checked(text: Any) -> Expression:
    """Raises InputError where Flux would stall."""
    expression = Expression(str(text), _VARIABLES)
    expression.check("its readyExpr")
    return expression


def checked_for_set(text: Any) -> Expression:
    """A ResourceSet's has the object's own fields as its variables."""
    expression = Expression(str(text))
    expression.check("its readyExpr")
    return expression


def reads(text: str, field: str) -> bool:
    """Whether it names a field outside what the repository declares."""
    return bool(re.search(rf"""\.\??{field}\b|['"]{field}['"]""", _DECLARED.sub("", _compact(text))))


def spells_revision(text: str) -> bool:
    """Whether the answer depends on how Flux writes a revision, and not only on which two are equal."""
    return reads(_WHATEVER_ITS_FORM.sub("", _compact(text)), "last(?:Applied|Attempted)Revision")


def refuse_unknowable(text: str, kind: str | None) -> None:
    """By name and beforehand, since `has()` would take a field that keyhaul lacks for one that is unset.

    `kind` is the dependency's, or None if that is a live object, which has every field.
    """
    compact = _compact(text)
    if re.search(r"""\bself(?:\.\??|\[\??['"])status\b""", compact):
        raise unknowable("self.status")
    if _OWN_GENERATION.search(compact) or (kind and _NUMBERED_GENERATION.search(compact)):
        raise unknowable("the number of a generation")
    if kind == "Kustomization" and reads(text, "history"):
        raise unknowable("a Kustomization's status.history")
    for parent, fields in _ONLY_IN_A_CLUSTER.items() if kind else ():
        for field in fields.split() if reads(text, parent) else ():
            if reads(text, field):
                raise unknowable(f"{field} in {parent}")


def unknowable(what: str) -> InputError:
    return InputError(
        f"its readyExpr needs {what}, which keyhaul cannot give",
        hint="use the dependency's spec, labels, conditions or revisions, or remove the readyExpr",
    )


def kinds_with_additive_check(manifests: Iterable[Manifest]) -> set[str]:
    """Those whose controller the repository sets to make the built-in check as well."""
    settings = []
    for body in (each.body for each in manifests):
        if body["kind"] == "Deployment":
            settings.append(
                (body["metadata"].get("name"), dig(body, "spec", "template", "spec", "containers"))
            )
        elif body["kind"] == "FluxInstance" and isinstance(
            patches := dig(body, "spec", "kustomize", "patches"), list
        ):
            settings += [(dig(each, "target", "name") or ".*", dig(each, "patch")) for each in patches]
    names = [str(name) for name, value in settings if _ADDITIVE.search(str(value))]
    return {kind for kind, name in _CONTROLLERS.items() if any(_may_name(each, name) for each in names)}


def _may_name(pattern: str, controller: str) -> bool:
    import re2

    try:
        return bool(re2.fullmatch(pattern, controller))
    except re2.error:
        return True


def _compact(text: str) -> str:
    return re.sub(r"(?<!\w)\s+|\s+(?!\w)", "", text)
