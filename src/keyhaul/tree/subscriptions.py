"""Finds who subscribes to a render's Applications, and warns of each subscription that cannot work."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from keyhaul.build.problems import NotHonouredError
from keyhaul.build.rendered import Rendered
from keyhaul.dialects.argo.installation import CONFIG_MAP, GENERATED, Installation
from keyhaul.dialects.argo.knowledge import Knowledge
from keyhaul.dialects.argo.notifications.config import (
    CONFIG,
    LEGACY,
    PREFIX,
    SECRET_NAME,
    Config,
    Route,
    Subscription,
    undelivered,
)
from keyhaul.dialects.argo.notifications.templates import check_syntax
from keyhaul.dialects.argo.project import DEFAULT, is_among
from keyhaul.dialects.argo_itself import ITSELF
from keyhaul.dialects.flux.arguments import listed
from keyhaul.dialects.helm.release import is_release
from keyhaul.dialects.kinds import APP_PROJECT, APPLICATION
from keyhaul.errors import InputError, KeyhaulError
from keyhaul.masking.shown import masked
from keyhaul.model import NOTHING_SECRET, SECRET, Manifest, Mask, ObjectId, Unit, dig, is_left_alone, policy
from keyhaul.secrets.stand_in import holds_stand_in
from keyhaul.yamlio.objects import leaves, load_yaml


@dataclass(repr=False)
class Subscribed:
    """An Application."""

    unit: Unit
    manifest: Manifest
    namespace: str
    project: Manifest | None
    routes: dict[Subscription, Route] = field(default_factory=dict)


class Subscriptions:
    """It may read the cluster, so in the agent it is for another thread."""

    def __init__(self, rendered: Rendered, default_namespace: str) -> None:
        self._rendered, self._default_namespace = rendered, default_namespace
        make = Knowledge.of(rendered.context).installation
        assert make
        known = make()
        assert isinstance(known, Installation)
        self._known, self.namespace = known, known.namespace
        self.config_id = ObjectId(*CONFIG_MAP, known.namespace, CONFIG)
        self.manifest = known.lookup.objects.get(self.config_id)
        """It counts only if its unit may declare it."""
        self._projects: dict[str, Manifest | None] = {}
        self.problems: list[KeyhaulError] = []

    @cached_property
    def config(self) -> Config | None:
        """None leaves it to the cluster. Argo CD's manifests have an empty one, for others to fill."""
        data = self.manifest and self.manifest.body.get("data")
        if not (self.manifest and isinstance(data, dict) and data) or _is_shell(self.manifest):
            return None
        if self.config_id in self._known.doubts:
            return None
        if not (self.manifest.unsent == GENERATED and self.manifest.mask):
            return Config(data, self.manifest.mask)
        # One secret among a release's values has all that is made of them masked.
        public = {each for _, each in leaves(self._public_values) if isinstance(each, str)}
        public |= {f"https://{each}" for each in public}
        secret = [key for key, text in data.items() if not _is_made_of(str(text), public)]
        return Config(data, Mask(frozenset(("data", key) for key in secret)))

    @cached_property
    def _origin(self) -> tuple[Unit, Manifest] | None:
        """The ConfigMap as its unit has it, or else the release that would make it."""
        if not (own := self.manifest):
            return None
        for unit in self._rendered.units:
            for each in unit.manifests:
                is_maker = own.unsent == GENERATED and each.unsent == ITSELF and each.place == own.place
                if each is own or (is_maker and (is_release(each.id) or "Notifications" in each.id.kind)):
                    return unit, each
        return None

    @cached_property
    def _public_values(self) -> list[Any]:
        """What is known to be public of that release's values."""
        if not self._origin:
            return []
        unit, maker = self._origin
        spec = masked(maker).get("spec")
        found = [dig(spec, "values") or spec]
        for named in listed(dig(spec, "valuesFrom")):
            for each in unit.manifests if dig(named, "kind") == CONFIG_MAP[1] else ():
                if each.id.type == CONFIG_MAP and each.id.name == dig(named, "name"):
                    text = dig(masked(each), "data", str(dig(named, "valuesKey") or "values.yaml"))
                    with suppress(KeyhaulError):
                        found += load_yaml(str(text).encode(errors="replace"))
        return found

    @cached_property
    def secret_name(self) -> str | None:
        """Argo CD's chart tells its controller of another name. None while that is not known."""
        if not self._origin:
            return None if self.manifest else SECRET_NAME
        for values in self._public_values:
            if name := dig(values, "notifications", "secret", "name"):
                return str(name)
        for each in self._origin[0].manifests:
            if each.id.kind == "Deployment" and "notifications" in each.id.name:
                pod = str(dig(each.body, "spec", "template", "spec", "containers"))
                if found := re.search(r"--secret-name(?:=|', ')([a-z0-9.-]+)", pod):
                    return found[1]
        return SECRET_NAME

    @cached_property
    def secret_in_git(self) -> Manifest | None:
        """Only from beside the ConfigMap, or from a path. Any other counts once the cluster has taken it."""
        wanted = ObjectId(*SECRET, self.namespace, self.secret_name or SECRET_NAME)
        if made := self._known.lookup.objects.get(wanted):
            return made
        for unit in self._rendered.units:
            for each in (
                unit.manifests if not unit.parent or (self._origin and unit is self._origin[0]) else ()
            ):
                if (
                    each.id.kind == "Secret"
                    and each.placed(unit.policy.namespace or self.namespace) == wanted
                ):
                    return None if _is_shell(each) else each
        return None

    def applications(self) -> Iterator[Subscribed]:
        for unit in self._rendered.units:
            if not (unit.id and unit.id.type == APPLICATION and (by := unit.declared_by)):
                continue
            if unit.is_followed and not by.is_placeholder:
                is_placed = by.id.namespace or unit.id.namespace != self._default_namespace
                project = self._project(str(dig(by.body, "spec", "project") or DEFAULT))
                yield Subscribed(unit, by, unit.id.namespace if is_placed else self.namespace, project)

    def _project(self, name: str) -> Manifest | None:
        if name not in self._projects:
            wanted, lookup = ObjectId(*APP_PROJECT, self.namespace, name), self._known.lookup
            self._projects[name] = lookup.objects.get(wanted)
            with suppress(KeyhaulError):  # its Applications report that
                if not self._projects[name] and (live := lookup.find(wanted)):
                    body = {"apiVersion": f"{wanted.group}/v1alpha1", "kind": wanted.kind, **live}
                    self._projects[name] = Manifest(body, "", None, NOTHING_SECRET)
        return self._projects[name]

    def resolve(self, config: Config | None, where: str) -> list[Subscribed]:
        """Those that anyone subscribes to. `where` is where the ConfigMap was looked for."""
        found = []
        for app in self.applications():
            for by, key in self._subscribers(app, config):
                try:
                    if config is None:
                        raise InputError(f"it is not delivered: {self.config_id} is not in {where}")
                    self._add(app, config, by, key)
                except KeyhaulError as error:
                    self._blame(error, by, key)
            found += [app] if app.routes else []
        return found

    def _subscribers(self, app: Subscribed, config: Config | None) -> Iterator[tuple[Manifest | None, str]]:
        """Each annotation with its object. No key stands for the ConfigMap's list."""
        if config and config.data.get("subscriptions"):
            yield self.manifest, ""
        for each in filter(None, (app.manifest, app.project)):
            yield from ((each, key) for key in subscribing_keys(each))

    def _add(self, app: Subscribed, config: Config, by: Manifest | None, key: str) -> None:
        if by and key:
            path, value = ("metadata", "annotations", key), by.body["metadata"]["annotations"][key]
            is_secret = by.mask.hides(path) or path in by.mask.keys
            if self._rendered.may_hold_stand_ins and holds_stand_in(value) and "ptions" in key:
                return
            wanted = config.subscriptions_in(key, "" if value is None else str(value), is_secret=is_secret)
        else:
            labels = dig(app.manifest.body, "metadata", "labels")
            wanted = config.subscriptions_by_labels(labels if isinstance(labels, dict) else {})
        for each in wanted:
            try:
                if not self._is_served(app):
                    refusal = f"{app.unit.name} is outside Argo CD's namespace and application.namespaces"
                    raise undelivered(each, InputError(refusal))
                route = config.route(each)
            except KeyhaulError as error:
                self._blame(error, by, key)
            else:
                if each._replace(is_secret=not each.is_secret) not in app.routes:
                    app.routes[each] = route

    def _is_served(self, app: Subscribed) -> bool:
        """Any other could not use the services of Argo CD either."""
        if app.namespace == self.namespace:
            return True
        terms = self._known.terms(str(dig(app.manifest.body, "spec", "project") or DEFAULT))
        return is_among(terms.application_namespaces, app.namespace)

    def _blame(self, error: KeyhaulError, by: Manifest | None, key: str) -> None:
        path = ("metadata", "annotations", key) if key else ("data", "subscriptions")
        warning = NotHonouredError(
            error.message,
            key_path=by.mask.shown(path) if by else path,
            details=error.details,
            hint=error.hint,
        )
        place = (by.file or None, by.line, str(by.id)) if by else (None, None, str(self.config_id))
        self.problems.append(warning.at(*place))

    def remarks(self, config: Config) -> Iterator[KeyhaulError]:
        """On the ConfigMap itself."""
        if config.data.get("config.yaml"):
            yield NotHonouredError("this old form is not read", key_path=("data", "config.yaml"))
        if config.is_secret("context") and config.data.get("context"):
            yield NotHonouredError(
                "it holds a secret, so messages show it masked", key_path=("data", "context")
            )


def subscribing_keys(manifest: Manifest) -> list[str]:
    annotations = dig(manifest.body, "metadata", "annotations")
    keys = map(str, annotations) if isinstance(annotations, dict) else ()
    return [key for key in keys if key.startswith(PREFIX) or key.endswith(LEGACY)]


def _is_made_of(text: str, public: set[str]) -> bool:
    """A map or a list among the values has become JSON."""
    with suppress(ValueError):
        if text not in public and isinstance(parsed := json.loads(text), dict | list):
            return all(each in public for _, each in leaves(parsed))
    return text in public


def _is_shell(manifest: Manifest) -> bool:
    return is_left_alone(manifest.body) or policy(manifest.body, "ssa") == "ifnotpresent"


def warn_of_undelivered(rendered: Rendered, default_namespace: str) -> None:
    """For a render with no cluster. The agent has its own warnings, and a sync notifies nobody."""
    found = Subscriptions(rendered, default_namespace)
    config, by = found.config, found.manifest
    is_whole = all(unit.is_followed and not unit.errors for unit in rendered.units)
    if not (config or is_whole) or (config and rendered.may_hold_stand_ins and holds_stand_in(config.data)):
        return
    subscribed = found.resolve(config, "the repository, unless the cluster has it")
    problems = found.problems
    if config and by and (subscribed or problems or "config.yaml" in config.data):
        more = (*found.remarks(config), *_broken_templates(subscribed))
        problems += [each.at(by.file, by.line, str(by.id)) for each in more]
    for unit in rendered.units if subscribed or problems else ():
        for each in unit.manifests:
            if each.id.name == CONFIG and each.id.namespace not in ("", found.namespace):
                warning = NotHonouredError(f"it is not read: only that of the namespace {found.namespace} is")
                problems.append(warning.at(each.file, each.line, str(each.id)))
    rendered.context.warnings.extend({str(each): each for each in problems}.values())


def _broken_templates(subscribed: list[Subscribed]) -> Iterator[KeyhaulError]:
    """One run of helm, unless one is broken."""
    routes = {wanted[:2]: (wanted, route) for app in subscribed for wanted, route in app.routes.items()}
    if _syntax_error([text for _, route in routes.values() for text in route.texts]):
        for wanted, route in routes.values():
            if error := _syntax_error(route.texts):
                yield NotHonouredError(undelivered(wanted, error).message, details=error.details)


def _syntax_error(texts: list[str]) -> InputError | None:
    try:
        if texts:
            check_syntax(list(dict.fromkeys(texts)))
    except KeyhaulError as error:  # without helm, only the agent can tell
        return error if isinstance(error, InputError) else None
    return None
