"""The spec and annotations of a ResourceSetInputProvider, checked as the Flux Operator checks them."""

from dataclasses import dataclass
from typing import Any

from keyhaul.build.schema import NamedObject, Spec, read_spec
from keyhaul.dialects.operator.schedule import Schedule, ScheduleSpec
from keyhaul.durations import parse_go_duration
from keyhaul.errors import InputError
from keyhaul.model import Object, ObjectId, dig
from keyhaul.source.inputs.filters import USUAL_LIMIT, Filters
from keyhaul.source.inputs.hosts import HOSTED, api_of
from keyhaul.source.inputs.listing import REGISTRIES, SERVICE
from keyhaul.source.remote import Use
from keyhaul.source.versions import newest_first

STATIC = "Static"
_OPERATOR, _FLUX = "fluxcd.controlplane.io/", "reconcile.fluxcd.io/"
_INTERVAL, _TIMEOUT = 600.0, 120.0
_NEVER = 1e9
_HIGHEST_LIMIT = 10_000


class _Filter(Spec, frozen=True):
    include_branch: str = ""
    exclude_branch: str = ""
    include_tag: str = ""
    exclude_tag: str = ""
    include_environment: str = ""
    exclude_environment: str = ""
    labels: tuple[str, ...] = ()
    limit: int = USUAL_LIMIT
    semver: str = ""


class _Skip(Spec, frozen=True):
    labels: tuple[str, ...] = ()


class ProviderSpec(Spec, frozen=True):
    type: str
    url: str = ""
    service_account_name: str = ""
    secret_ref: NamedObject | None = None
    cert_secret_ref: NamedObject | None = None
    insecure: bool = False
    default_values: Object | None = None
    filter: _Filter = _Filter()
    skip: _Skip = _Skip()
    schedule: tuple[ScheduleSpec, ...] = ()
    selectors: tuple[Any, ...] = ()


@dataclass(frozen=True, repr=False)
class Provider:
    id: ObjectId
    spec: ProviderSpec
    defaults: Object
    filters: Filters
    schedule: Schedule
    use: Use
    is_disabled: bool
    force: str
    """A request to ignore the schedule once."""

    @classmethod
    def read(cls, provider_id: ObjectId, body: Object) -> "Provider":
        spec, unknown = read_spec(body.get("spec"), ProviderSpec, provider_id.kind)
        _check(spec)
        if unknown:  # it may be a filter, without which more would be deployed
            raise InputError(f"{unknown[0]} is not a field that keyhaul knows", hint="correct or remove it")

        def annotation(name: str) -> str:
            return str(dig(body, "metadata", "annotations", name) or "")

        def duration(name: str, usual: float) -> float:
            seconds = parse_go_duration(annotation(_OPERATOR + name))
            return usual if seconds is None else seconds

        interval, timeout = duration("reconcileEvery", _INTERVAL), duration("reconcileTimeout", _TIMEOUT)
        force = annotation(_FLUX + "forceAt")
        return cls(
            provider_id,
            spec,
            dig(body, "spec", "defaultValues") or {},  # with its nulls
            _filters(spec.filter),
            Schedule.read(spec.schedule, timeout),
            Use(str(provider_id), interval if interval > 0 else _NEVER, timeout=max(timeout, 0)),
            annotation(_OPERATOR + "reconcile").lower() == "disabled",
            force if force == annotation(_FLUX + "requestedAt") else "",
        )

    def skips(self, result: Object) -> bool:
        labels = result.get("labels", ())
        return self.spec.type in HOSTED and any(
            each[1:] not in labels if each.startswith("!") else each in labels
            for each in self.spec.skip.labels
        )


def _check(spec: ProviderSpec) -> None:
    kind = spec.type
    if kind not in (STATIC, SERVICE, *HOSTED, *REGISTRIES):
        raise InputError(
            f"the type {kind} is not supported",
            hint="use Static, ExternalService, an ArtifactTag type, or one for GitHub, GitLab or Gitea",
        )
    has_secrets = kind in (SERVICE, "OCIArtifactTag", *HOSTED)
    misplaced = {
        "url": spec.url and kind == STATIC,
        "insecure": spec.insecure and kind not in (SERVICE, "OCIArtifactTag"),
        "secretRef": spec.secret_ref and not has_secrets,
        "certSecretRef": spec.cert_secret_ref and not has_secrets,
        "serviceAccountName": spec.service_account_name and kind not in REGISTRIES,
        "selectors": spec.selectors,
    }
    if field := next((name for name, is_misplaced in misplaced.items() if is_misplaced), None):
        raise InputError(f"spec.{field} is not allowed with the type {kind}")
    schemes = ("oci://",) if kind in REGISTRIES else ("https://", "http://")
    if kind != STATIC and not spec.url.startswith(schemes):
        raise InputError(f"spec.url must start with {' or '.join(schemes)}")
    if kind == SERVICE and spec.url.startswith("http://") and not spec.insecure:
        raise InputError("spec.url must start with https://, unless spec.insecure is true")
    if kind in HOSTED:
        api_of(HOSTED[kind][0], spec.url)


def _filters(written: _Filter) -> Filters:
    """As in the operator, a pattern counts for any type, and a later field takes the place of an earlier."""
    include = written.include_environment or written.include_tag or written.include_branch
    exclude = written.exclude_environment or written.exclude_tag or written.exclude_branch
    for name, pattern in (("include", include), ("exclude", exclude)):
        if pattern and not _is_pattern(pattern):
            raise InputError(f"the {name} pattern of spec.filter is not a valid regular expression")
    if written.limit > _HIGHEST_LIMIT:
        raise InputError(f"spec.filter.limit is above {_HIGHEST_LIMIT:,}")
    newest_first((), written.semver)
    limit = written.limit if written.limit > 0 else USUAL_LIMIT
    return Filters(include, exclude, written.labels, written.semver, limit)


def _is_pattern(text: str) -> bool:
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        re2.compile(text, options)
    except re2.error:
        return False
    return True
