"""What Flux's and Argo CD's per-object annotations ask of an apply."""

from keyhaul.model import Object, dig, flux_v1_ignore

FLUX_PREFIX = "kustomize.toolkit.fluxcd.io/"


def has_flux_option(body: Object | None, name: str, value: str) -> bool:
    """Flux reads these from labels and annotations alike, in any letter case."""
    metadata = (body or {}).get("metadata") or {}
    for place in ("annotations", "labels"):
        marks = metadata.get(place)
        if isinstance(marks, dict) and str(marks.get(FLUX_PREFIX + name)).lower() == value.lower():
            return True
    return False


def has_argo_option(body: Object, *wanted: str) -> bool:
    options = str(dig(body, "metadata", "annotations", "argocd.argoproj.io/sync-options") or "")
    return any(each.strip().lower() in map(str.lower, wanted) for each in options.split(","))


def reason_to_ignore(desired: Object, live: Object | None) -> str | None:
    for body, subject in ((desired, "it"), (live or {}, "the live object")):
        if "flux" not in str([dig(body, "metadata", place) for place in ("annotations", "labels")]):
            continue  # as for nearly every object
        if flux_v1_ignore(body) == "true":
            return "it is annotated fluxcd.io/ignore"
        for name, value in (("reconcile", "disabled"), ("ssa", "Ignore")):
            if has_flux_option(body, name, value):
                return f"{subject} is marked {FLUX_PREFIX}{name}: {value}"
    return None


def is_create_only(desired: Object) -> bool:
    return has_flux_option(desired, "ssa", "IfNotPresent")


def keeps_kubectl_fields(desired: Object, live: Object) -> bool:
    return any(has_flux_option(body, "ssa", "Merge") for body in (desired, live))
