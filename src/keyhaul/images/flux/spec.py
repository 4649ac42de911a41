"""The specs of Flux's image objects. From v1alpha2 on, each API version only adds fields."""

from typing import Any, Literal

from msgspec import field

from keyhaul.build.go_regexp import compiled
from keyhaul.build.schema import NamedObject, Spec
from keyhaul.build.selector import LabelSelector
from keyhaul.build.sources.spec import SourceReference
from keyhaul.durations import parse_duration
from keyhaul.errors import InputError, KeyPath
from keyhaul.images.model import Rule

_SIGNATURES = r"^.*\.sig$"
_DIGESTS: dict[str, Literal["never", "if-not-present", "always"]] = {
    "Never": "never",
    "IfNotPresent": "if-not-present",
    "Always": "always",
}


class Reference(Spec, frozen=True):
    name: str
    namespace: str = ""


class _Labels(Spec, frozen=True):
    match_labels: dict[str, str] = field(default_factory=dict)


class _Access(Spec, frozen=True):
    namespace_selectors: tuple[_Labels, ...] = ()


class RepositorySpec(Spec, frozen=True):
    image: str
    interval: str = ""
    timeout: str = ""
    secret_ref: NamedObject | None = None
    cert_secret_ref: NamedObject | None = None
    proxy_secret_ref: NamedObject | None = None
    service_account_name: str = ""
    provider: Literal["generic", "aws", "azure", "gcp"] = "generic"
    insecure: bool = False
    suspend: bool = False
    access_from: _Access = _Access()
    exclusion_list: tuple[str, ...] = ()

    @property
    def exclusions(self) -> tuple[str, ...]:
        return self.exclusion_list or (_SIGNATURES,)

    def check(self) -> None:
        if "://" in self.image or "@" in self.image or ":" in self.image.rpartition("/")[2] or not self.image:
            raise InputError(
                "it must name an image, with no scheme, tag or digest", key_path=("spec", "image")
            )
        duration(self.interval, "interval")
        duration(self.timeout, "timeout")
        for index, pattern in enumerate(self.exclusion_list):
            _check_pattern(pattern, ("spec", "exclusionList", index))


class _Range(Spec, frozen=True):
    range: str


class _Order(Spec, frozen=True):
    order: Literal["asc", "desc"] = "asc"


class _Choice(Spec, frozen=True):
    semver: _Range | None = None
    alphabetical: _Order | None = None
    numerical: _Order | None = None


class _Filter(Spec, frozen=True):
    pattern: str = ""
    extract: str = ""


class PolicySpec(Spec, frozen=True):
    image_repository_ref: Reference
    policy: _Choice
    filter_tags: _Filter = _Filter()
    digest_reflection_policy: Literal["Never", "IfNotPresent", "Always"] = "Never"
    interval: str = ""
    suspend: bool = False

    @property
    def rule(self) -> Rule:
        """Of several orders the first counts, as in Flux."""
        semver, order = self.policy.semver, self.policy.alphabetical or self.policy.numerical
        return Rule(
            "semver" if semver else "alphabetical" if self.policy.alphabetical else "numerical",
            constraint=semver.range if semver else "",
            is_descending=not semver and order is not None and order.order == "desc",
            pattern=self.filter_tags.pattern,
            extract=self.filter_tags.extract,
            digests=_DIGESTS[self.digest_reflection_policy],
        )

    def check(self) -> None:
        if self.policy == _Choice():
            raise InputError("it needs semver, alphabetical or numerical", key_path=("spec", "policy"))
        if self.policy.semver and not self.policy.semver.range.strip():
            raise InputError("it is empty", key_path=("spec", "policy", "semver", "range"))
        duration(self.interval, "interval")
        _check_pattern(self.filter_tags.pattern, ("spec", "filterTags", "pattern"))


class _Source(Reference, frozen=True):
    kind: Literal["GitRepository"] = "GitRepository"
    api_version: Any = None


class _Checkout(Spec, frozen=True):
    ref: SourceReference


class _Author(Spec, frozen=True):
    email: str
    name: str = ""


class _SigningKey(Spec, frozen=True):
    secret_ref: NamedObject
    type: Literal["gpg", "ssh"] = "gpg"


class Commit(Spec, frozen=True):
    author: _Author
    signing_key: _SigningKey | None = None
    message_template: str = ""
    message_template_values: dict[str, str] = field(default_factory=dict)


class _Push(Spec, frozen=True):
    branch: str = ""
    refspec: str = ""
    options: dict[str, str] = field(default_factory=dict)


class _Git(Spec, frozen=True):
    commit: Commit
    checkout: _Checkout | None = None
    push: _Push = _Push()


class _Update(Spec, frozen=True):
    strategy: Literal["Setters"] = "Setters"
    path: str = ""


class AutomationSpec(Spec, frozen=True):
    source_ref: _Source
    git: _Git
    interval: str = ""
    policy_selector: LabelSelector = LabelSelector()
    update: _Update = _Update()
    suspend: bool = False

    def check(self) -> None:
        duration(self.interval, "interval")


def from_v1alpha1(spec: Any) -> Any:
    """The first ImageUpdateAutomation had another shape."""
    if not (isinstance(spec, dict) and isinstance(spec.get("checkout"), dict)):
        return spec
    rest = dict(spec)
    checkout, commit = rest.pop("checkout"), rest.pop("commit", None)
    if isinstance(commit, dict):
        commit = dict(commit)
        commit["author"] = {"name": commit.pop("authorName", None), "email": commit.pop("authorEmail", None)}
    ref = {"branch": checkout.get("branch")}
    git = {"checkout": {"ref": ref}, "commit": commit, "push": rest.pop("push", None)}
    return rest | {"sourceRef": checkout.get("gitRepositoryRef"), "git": git}


def duration(text: str, name: str) -> float | None:
    if text and parse_duration(text) is None:
        raise InputError("not a duration such as 30s or 1h30m", key_path=("spec", name))
    return parse_duration(text) if text else None


def _check_pattern(pattern: str, key_path: KeyPath) -> None:
    if compiled(pattern) is None:
        raise InputError("not a regular expression", key_path=key_path)
