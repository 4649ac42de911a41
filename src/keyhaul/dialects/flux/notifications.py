"""Reads Flux's Alerts, Providers and Receivers."""

from collections.abc import Iterable
from typing import Any, Literal

from msgspec import field

from keyhaul.build.cel import Expression
from keyhaul.build.go_regexp import compiled
from keyhaul.build.schema import NamedObject, Spec, read_spec, seconds
from keyhaul.errors import InputError, KeyhaulError, KeyPath
from keyhaul.model import Object

COMMIT_STATUSES = ("azuredevops", "bitbucket", "bitbucketserver", "gitea", "github", "gitlab")
COMMENTS = ("giteapullrequestcomment", "githubpullrequestcomment", "gitlabmergerequestcomment")
GENERIC = ("generic", "generic-hmac")
INCIDENTS = ("incident.io", "pagerduty")
PROVIDER_TYPES = (
    *GENERIC,
    *COMMIT_STATUSES,
    *COMMENTS,
    *INCIDENTS,
    *(
        "alertmanager",
        "datadog",
        "discord",
        "githubdispatch",
        "googlechat",
        "grafana",
        "lark",
        "matrix",
        "msteams",
    ),
    *("opsgenie", "otel", "rocket", "slack", "telegram", "webex", "zulip"),
)
RECEIVER_TYPES = (
    *GENERIC,
    *("acr", "bitbucket", "cdevents", "dockerhub", "github", "gitlab", "harbor", "nexus", "quay"),
)
_EVENT_KINDS = (
    *("Kustomization", "HelmRelease", "HelmChart", "ResourceSet", "ResourceSetInputProvider", "FluxInstance"),
    *("GitRepository", "OCIRepository", "HelmRepository", "Bucket", "ArtifactGenerator", "ExternalArtifact"),
    *("ImageRepository", "ImagePolicy", "ImageUpdateAutomation"),
)
_DEFAULT_SECONDS = 15.0
_LONGEST_SECONDS = 120.0


class Selection(Spec, frozen=True):
    kind: str
    name: str
    namespace: str = ""
    api_version: str = ""
    match_labels: dict[str, str] | None = None
    filter: str = ""

    def selects(self, home: str, kind: str, namespace: str, name: str, labels: Object) -> bool:
        return (
            (kind, namespace) == (self.kind, self.namespace or home)
            and self.name in ("*", name)
            and (self.match_labels or {}).items() <= labels.items()
        )


class Alert(Spec, frozen=True):
    provider_ref: NamedObject
    event_sources: tuple[Selection, ...]
    event_severity: Literal["info", "error"] = "info"
    inclusion_list: tuple[str, ...] = ()
    exclusion_list: tuple[str, ...] = ()
    event_metadata: dict[str, str] = field(default_factory=dict)
    summary: str = ""
    suspend: bool = False

    def check(self) -> None:
        for name, patterns in (
            ("inclusionList", self.inclusion_list),
            ("exclusionList", self.exclusion_list),
        ):
            for index, pattern in enumerate(patterns):
                if compiled(pattern) is None:
                    raise InputError("not a regular expression, and left out", key_path=("spec", name, index))
        for index, source in enumerate(self.event_sources):
            if source.kind not in _EVENT_KINDS:
                path = ("spec", "eventSources", index, "kind")
                raise InputError("no event is of this kind", key_path=path)

    def lets_through(self, *wordings: str) -> bool:
        """They are of one message."""
        is_included = not self.inclusion_list or _matches(self.inclusion_list, wordings)
        return is_included and not _matches(self.exclusion_list, wordings)


class Provider(Spec, frozen=True):
    type: str
    address: str = ""
    channel: str = ""
    username: str = ""
    timeout: str = ""
    proxy: str = ""
    secret_ref: NamedObject | None = None
    proxy_secret_ref: NamedObject | None = None
    cert_secret_ref: NamedObject | None = None
    commit_status_expr: str = ""
    suspend: bool = False
    interval: Any = None
    service_account_name: str = ""

    @property
    def seconds(self) -> float:
        return min(seconds(self.timeout, _DEFAULT_SECONDS) or _DEFAULT_SECONDS, _LONGEST_SECONDS)

    @property
    def status_name(self) -> Expression:
        return Expression(self.commit_status_expr, ("event", "alert", "provider"), gives_text=True)

    def check(self) -> None:
        _check_type(self.type, PROVIDER_TYPES)
        seconds(self.timeout, 0)
        if not (self.address or self.secret_ref):
            raise InputError("it has neither an address nor a secretRef", key_path=("spec",))
        if self.commit_status_expr:
            _check_expression(self.status_name, ("spec", "commitStatusExpr"))


class Receiver(Spec, frozen=True):
    type: str
    resources: tuple[Selection, ...]
    events: tuple[str, ...] = ()
    resource_filter: str = ""
    secret_ref: NamedObject | None = None
    suspend: bool = False
    interval: Any = None
    oidc_providers: Any = None

    def filters(self, resource: Selection) -> list[Expression]:
        return [Expression(text, ("res", "req")) for text in (self.resource_filter, resource.filter) if text]

    def check(self) -> None:
        _check_type(self.type, RECEIVER_TYPES)
        if not self.secret_ref:
            raise InputError("it has no secretRef, so anyone could work out its path", key_path=("spec",))
        for index, resource in enumerate(self.resources):
            path = ("spec", "resources", index)
            if resource.name == "*" and resource.match_labels is None:
                raise InputError("the name * needs matchLabels", key_path=path)
            for each in self.filters(resource):
                is_shared = each.text == self.resource_filter
                _check_expression(each, ("spec", "resourceFilter") if is_shared else (*path, "filter"))


Notifying = Alert | Provider | Receiver
SHAPES: dict[str, type[Notifying]] = {"Alert": Alert, "Provider": Provider, "Receiver": Receiver}


def read(body: Object) -> tuple[Notifying, list[str]]:
    """With the fields that it does not know."""
    return read_spec(body.get("spec"), SHAPES[body["kind"]])


def secret_names(spec: Notifying) -> list[str]:
    if isinstance(spec, Alert):
        return []
    more = (spec.proxy_secret_ref, spec.cert_secret_ref) if isinstance(spec, Provider) else ()
    return [each.name for each in (spec.secret_ref, *more) if each]


def selections(spec: Notifying) -> tuple[Selection, ...]:
    return (
        spec.event_sources
        if isinstance(spec, Alert)
        else spec.resources
        if isinstance(spec, Receiver)
        else ()
    )


def _check_type(name: str, known: tuple[str, ...]) -> None:
    if name not in known:
        hint = f"use one of {', '.join(sorted(known))}"
        raise InputError("this type is not supported", key_path=("spec", "type"), hint=hint)


def _check_expression(expression: Expression, path: KeyPath) -> None:
    try:
        expression.check("it")
    except KeyhaulError as error:
        raise InputError(error.message, key_path=path) from None  # the details quote it, and it may be secret


def _matches(patterns: Iterable[str], texts: tuple[str, ...]) -> bool:
    return any(each.search(text) for each in map(compiled, patterns) if each for text in texts)
