"""Makes an automation of each ImageUpdateAutomation."""

from collections.abc import Iterator

from keyhaul.errors import KeyhaulError
from keyhaul.images.automation import Found, Scene
from keyhaul.images.flux.objects import AUTOMATION, ImageObject, ImageObjects
from keyhaul.images.flux.source import Source
from keyhaul.images.flux.spec import AutomationSpec, PolicySpec, RepositorySpec, duration
from keyhaul.images.flux.update import FluxAutomation, Followed
from keyhaul.images.model import ImageRepository, Policy
from keyhaul.images.registry_logins import RegistryLogin
from keyhaul.model import ObjectId

_SCAN_SECONDS = 300.0
_DIGEST_SECONDS = 600.0


def automations(scene: Scene) -> Iterator[Found]:
    """A policy that cannot work leaves its markers alone, and the others go on."""
    objects = ImageObjects(scene)
    policies = _Policies(objects)
    yield from objects.problems
    for own in objects.of_kind(AUTOMATION):
        try:
            with own.blamed():
                spec = own.read(AutomationSpec)
                source = Source.of(own, spec)
                target, context = source.target(), source.context()
        except KeyhaulError as error:
            yield error
            continue
        followed: dict[tuple[str, ...], Followed] = {
            (each.id.namespace, each.id.name): found
            for each in objects.policies_for(own, spec)
            if (found := policies.get(each))
        }
        yield FluxAutomation(own, spec, context, target, followed)
    yield from policies.problems.values()


class _Policies:
    """Each is read once, and only if an automation selects it."""

    def __init__(self, objects: ImageObjects) -> None:
        self.problems: dict[str, KeyhaulError] = {}
        self._objects = objects
        self._read: dict[ObjectId, Followed | None] = {}
        self._logins: dict[ObjectId, RegistryLogin] = {}

    def get(self, own: ImageObject) -> Followed | None:
        if own.id not in self._read:
            try:
                with own.blamed():
                    self._read[own.id] = self._followed(own)
            except KeyhaulError as error:
                self._read[own.id], self.problems[str(error)] = None, error
        return self._read[own.id]

    def _followed(self, own: ImageObject) -> Followed:
        spec = own.read(PolicySpec)
        holder, theirs = self._objects.repository_of(own, spec)
        if holder.id not in self._logins:
            with holder.blamed():
                self._logins[holder.id] = _login(holder, theirs)
        seconds = duration(theirs.interval, "interval") or _SCAN_SECONDS
        if spec.digest_reflection_policy == "Always":
            seconds = min(seconds, duration(spec.interval, "interval") or _DIGEST_SECONDS)
        repository = ImageRepository(
            theirs.image,
            str(holder.id),
            self._logins[holder.id],
            seconds,
            duration(theirs.timeout, "timeout"),
            theirs.suspend,
            theirs.exclusions,
            is_secret=holder.manifest.mask.hides(("spec", "image")),
        )
        return Followed(Policy(str(own.id), repository, spec.rule), spec.suspend)


def _login(own: ImageObject, spec: RepositorySpec) -> RegistryLogin:
    login, lookup, namespace = RegistryLogin(is_plain_http=spec.insecure), own.lookup, own.id.namespace
    if spec.cert_secret_ref:
        login = login.with_certificates(lookup, namespace, spec.cert_secret_ref.name)
    if spec.proxy_secret_ref:
        login = login.with_proxy(lookup, namespace, spec.proxy_secret_ref.name)
    if spec.secret_ref:
        login = login.with_pull_secrets(lookup, namespace, [spec.secret_ref.name])
    elif spec.provider != "generic":
        return login.with_provider(
            own.context, spec.image, spec.provider, str(own.id), spec.service_account_name
        )
    if spec.service_account_name and spec.provider == "generic":
        login = login.with_account(lookup, namespace, spec.service_account_name)
    return login
