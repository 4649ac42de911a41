"""One image of an Application: where its tags are listed, and how one is chosen."""

import platform
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Literal, NamedTuple

from keyhaul.errors import InputError, NotFollowedError
from keyhaul.images.argo.application import App
from keyhaul.images.argo.config import Config, Registry
from keyhaul.images.argo.naming import host_and_path
from keyhaul.images.argo.spec import Choosing, ImageSpec
from keyhaul.images.choosing import validate
from keyhaul.images.model import Image, ImageRepository, Policy, Rule
from keyhaul.images.registry_logins import RegistryLogin, canonical_name, registry_of

_ORDERS: dict[str, Literal["semver", "alphabetical", "newest-build", "digest"]] = {
    "semver": "semver",
    "newest-build": "newest-build",
    "latest": "newest-build",
    "alphabetical": "alphabetical",
    "name": "alphabetical",
    "digest": "digest",
}
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_GLOB_TOKEN = re.compile(r"\\.|\[[^\]]+\]|.")


class Tracked(NamedTuple):
    spec: ImageSpec
    name: str
    """As files are to spell it, which need not be where it is scanned."""
    policy: Policy

    @property
    def original(self) -> str:
        """The image that it replaces in a kustomization."""
        named = self.spec.manifest_targets.kustomize
        return Image.parse(named.name).name if named else ""


def tracked(subject: str, app: App, config: Config, spec: ImageSpec) -> Tracked:
    if spec.images_verification and spec.images_verification.enabled:
        raise NotFollowedError(
            "no image is updated: keyhaul checks no image's signature",
            hint="set imagesVerification.enabled to false, and verify images at admission",
        )
    image, settings = Image.parse(spec.image_name.strip()), spec.common_update_settings
    registry, scanned = _located(image.name, config.registries)
    login = RegistryLogin(
        authority=registry.ca_data.encode() or None,
        is_plain_http=registry.api_url.startswith("http://"),
        is_unverified=registry.insecure,
    )
    if settings.pull_secret:
        login = _with_secret(login, settings.pull_secret, app.secret)
    elif registry.credentials:
        login = _with_secret(login, registry.credentials, config.secret)
    repository = ImageRepository(scanned, canonical_name(image.name), login, config.seconds)
    policy = Policy(f"{subject}:{spec.alias or image.name}", repository, _rule(settings, image.tag))
    return Tracked(spec, image.name, policy)


def own_platform() -> str:
    machine = platform.machine().lower()
    return f"linux/{_ARCHITECTURES.get(machine, machine)}"


def _rule(settings: Choosing, constraint: str) -> Rule:
    if (order := _ORDERS.get((settings.update_strategy or "semver").lower())) is None:
        raise InputError("the update strategy is not semver, newest-build, alphabetical or digest")
    form, colon, pattern = (settings.allow_tags or "any").partition(":")
    if form.lower() + colon not in ("any", "regexp:"):
        raise InputError("the allowed tags are not `any` or regexp:EXPRESSION")
    # As in Image Updater. Otherwise a later build for another processor would win.
    own = [own_platform()] if order == "newest-build" else []
    rule = Rule(
        order,
        {"semver": constraint or "*", "digest": constraint}.get(order, ""),
        pattern=pattern,
        exclusions=tuple(map(_as_expression, filter(None, settings.ignore_tags or ()))),
        digests="always" if order == "digest" else "never",
        takes_short_versions=True,
        platforms=tuple(map(str.strip, settings.platforms or own)),
    )
    validate(rule)
    return rule


def _as_expression(glob: str) -> str:
    def token(found: re.Match[str]) -> str:
        text = found[0]
        if text[0] == "[" and text[1:]:
            return text
        return {"*": ".*", "?": "."}.get(text) or re.sub(r"[^\w -]", r"\\\g<0>", text[-1])

    return f"^{_GLOB_TOKEN.sub(token, glob)}$"


def _located(name: str, registries: tuple[Registry, ...]) -> tuple[Registry, str]:
    """Its entry of registries.conf, and the name under which that server has it."""
    host, path = host_and_path(name)
    fitting = [each for each in registries if not host and (each.default or not each.prefix)]
    fitting += sorted(
        (each for each in registries if each.prefix and canonical_name(name).startswith(f"{each.prefix}/")),
        key=lambda each: -len(each.prefix),
    )
    if not fitting:
        return Registry(), name
    registry = fitting[0]
    if registry.defaultns and "/" not in path:
        path = f"{registry.defaultns}/{path}"
    server = registry.api_url.rpartition("://")[2].strip("/") or registry.prefix or registry_of(name)
    if host_and_path(f"{server}/{path}")[0] != server:
        raise InputError(
            f"keyhaul cannot scan {server}, which registries.conf names",
            hint="give api_url no path, and a host with a dot or a port",
        )
    return registry, f"{server}/{path}"


def _with_secret(
    login: RegistryLogin, written: str, read: Callable[[str], dict[str, bytes]]
) -> RegistryLogin:
    form, _, reference = written.strip().partition(":")
    form, (secret, _, key) = form.lower(), reference.partition("#")
    if form == "pullsecret":
        if not (config := read(secret).get(".dockerconfigjson")):
            raise InputError(f"the Secret {secret} has no .dockerconfigjson")
        return replace(login, docker_configs=(config,))
    if form == "secret" and key:
        user, colon, password = read(secret).get(key, b"").decode(errors="replace").strip().partition(":")
        if not colon:
            raise InputError(f"{key} of the Secret {secret} is not USER:PASSWORD")
        return replace(login, username=user, password=password)
    why = {"env": "a repository reads none of keyhaul's environment", "ext": "a repository runs no program"}
    raise InputError(
        f"the registry's credentials cannot be used: {why.get(form, 'their form is not known')}",
        hint="name a Secret, as pullsecret:NAMESPACE/NAME or secret:NAMESPACE/NAME#KEY",
    )
