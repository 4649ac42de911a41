"""The spec of Flux's GitRepository, OCIRepository and HelmRepository."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal

import msgspec

from keyhaul.build.lookup import Lookup
from keyhaul.build.problems import OfflineError
from keyhaul.build.schema import NamedObject, Spec, read_spec
from keyhaul.durations import parse_duration
from keyhaul.errors import InputError, SourceError
from keyhaul.model import Object, ObjectId, dig
from keyhaul.source.refs import BRANCHES, TAGS
from keyhaul.source.remote import Use, public_address
from keyhaul.source.revision import WantedRevision


class SourceReference(Spec, frozen=True):
    branch: str = ""
    tag: str = ""
    name: str = ""
    commit: str = ""
    digest: str = ""
    semver: str = ""
    semver_filter: str = ""

    @property
    def revision(self) -> WantedRevision:
        """Of a GitRepository, with its fields ranked as in Flux."""
        if self.commit or self.name:
            return WantedRevision(self.commit or self.name.removesuffix("^{}"))
        if self.semver:
            return WantedRevision(versions=self.semver)
        if self.tag:
            return WantedRevision(TAGS + self.tag)
        return WantedRevision(BRANCHES + (self.branch or "master"), is_implied=not self.branch)


class Layer(Spec, frozen=True):
    media_type: str = ""
    operation: str = ""


class Include(Spec, frozen=True):
    repository: NamedObject
    from_path: str = ""
    to_path: str = ""


class OidcIdentity(Spec, frozen=True):
    """Each is a regular expression of Go."""

    issuer: str
    subject: str


class Verification(Spec, frozen=True):
    """`mode` is a GitRepository's. The last three are an OCIRepository's and a HelmChart's."""

    secret_ref: NamedObject | None = None
    mode: Literal["head", "HEAD", "Tag", "TagAndHEAD"] = "HEAD"
    provider: Literal["cosign", "notation"] = "cosign"
    match_oidc_identity: tuple[OidcIdentity, ...] = msgspec.field(default=(), name="matchOIDCIdentity")
    trusted_root_secret_ref: NamedObject | None = None


class SourceSpec(Spec, frozen=True):
    url: str
    type: str = ""
    ref: SourceReference = SourceReference()
    layer_selector: Layer = Layer()
    secret_ref: NamedObject | None = None
    cert_secret_ref: NamedObject | None = None
    insecure: bool = False
    recurse_submodules: bool = False
    include: tuple[Include, ...] = ()
    ignore: str | None = None
    sparse_checkout: tuple[str, ...] = ()
    verify: Verification | None = None
    timeout: str = ""
    interval: Any = None
    suspend: bool = False
    proxy_secret_ref: NamedObject | None = None
    provider: str = "generic"
    service_account_name: str = ""
    pass_credentials: bool = False


def use_of(subject: str, spec: Any) -> Use:
    timeout = parse_duration(str(dig(spec, "timeout")))
    return Use(subject, parse_duration(str(dig(spec, "interval"))), dig(spec, "suspend") is True, timeout)


@dataclass(frozen=True, repr=False)
class SourceObject:
    id: ObjectId
    spec: SourceSpec
    unknown: list[str]
    use: Use

    @classmethod
    def read(cls, body: Object, namespace: str) -> "SourceObject":
        group, name = str(body.get("apiVersion")).rpartition("/")[0], str(dig(body, "metadata", "name"))
        source_id = ObjectId(group, str(body.get("kind")), namespace, name)
        spec, unknown = read_spec(body.get("spec"), SourceSpec, source_id.kind)
        subject = str(source_id) if name else public_address(spec.url)  # helm-operator's have no object
        return cls(source_id, spec, unknown, use_of(subject, body.get("spec")))

    def for_chart(self, chart: Use | None) -> "SourceObject":
        """A chart's own interval counts if it is shorter."""
        if chart is None:
            return self
        seconds = min(filter(None, (self.use.seconds, chart.seconds)), default=None)
        is_suspended = self.use.is_suspended or chart.is_suspended
        return replace(self, use=self.use._replace(seconds=seconds, is_suspended=is_suspended))

    @property
    def kind(self) -> str:
        return self.id.kind

    @property
    def not_honoured(self) -> list[str]:
        return [f"{path} of its {self.kind}" for path in self.unknown]

    @contextmanager
    def fetching(self) -> Iterator[None]:
        """A refusal names the ways of logging in that were not tried."""
        spec = self.spec
        logins = {
            "provider": self.kind == "GitRepository" and spec.provider not in ("generic", "github"),
            "serviceAccountName": spec.service_account_name,
        }
        try:
            yield
        except SourceError as error:
            if (unused := [f"spec.{name}" for name, is_set in logins.items() if is_set]) and not isinstance(
                error, OfflineError
            ):
                error.details += (f"keyhaul does not log in by {' or '.join(unused)} of {self.id}",)
            raise

    @property
    def verify_secret(self) -> ObjectId:
        """Of a GitRepository, which must name one."""
        if not (self.spec.verify and self.spec.verify.secret_ref):
            raise InputError(
                f"spec.verify of {self.id} has no secretRef",
                hint="name the Secret that holds the public keys",
            )
        return ObjectId("", "Secret", self.id.namespace, self.spec.verify.secret_ref.name)

    def secret(self, lookup: Lookup, reference: NamedObject | None) -> dict[str, bytes]:
        if reference is None:
            return {}
        secret = ObjectId("", "Secret", self.id.namespace, reference.name)
        if (data := lookup.data(secret)) is None:
            raise lookup.missing(secret)
        return data
