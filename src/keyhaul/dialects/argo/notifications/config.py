"""Reads argocd-notifications-cm and the annotations that subscribe. A broken entry stops only its users."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import msgspec

from keyhaul.dialects.argo.notifications import expressions
from keyhaul.dialects.argo.notifications.templates import translated
from keyhaul.errors import InputError, KeyhaulError
from keyhaul.label_selectors import parse_selector
from keyhaul.model import NOTHING_SECRET, Mask, Object, dig
from keyhaul.redact import MASK
from keyhaul.yamlio.objects import leaves, load_yaml, scalar_text

T = TypeVar("T")

CONFIG, SECRET_NAME = "argocd-notifications-cm", "argocd-notifications-secret"
PREFIX = "notifications.argoproj.io/subscri"
LEGACY = "recipients.argocd-notifications.argoproj.io"
SERVICE_TYPES = (
    *("alertmanager", "email", "github", "googlechat", "grafana", "mattermost", "opsgenie", "pagerdutyv2"),
    *("slack", "teams", "teams-workflows", "telegram", "webex", "webhook"),
)
_BY_RECIPIENT = {
    "googlechat": "webhooks",
    "opsgenie": "apiKeys",
    "pagerdutyv2": "serviceKeys",
    "teams": "recipientUrls",
    "teams-workflows": "recipientUrls",
}
_REFERENCE = re.compile(r"\$([\w-]+)", re.ASCII)
_SURE_REFERENCE = re.compile(r"(?<![^\s/=])\$([\w-]+)(?![^\s/&])", re.ASCII)


def option(entries: Any, name: str) -> Any:
    """Go takes a field's name in any letter case."""
    found = entries.items() if isinstance(entries, dict) else ()
    return next((value for key, value in found if str(key).lower() == name.lower()), None)


def text_of(entries: Any, name: str) -> str:
    return "" if (value := option(entries, name)) is None else scalar_text(value)


class Subscription(NamedTuple):
    trigger: str
    service: str
    recipient: str
    is_secret: bool = False
    """It was written in a value that may not be shown."""

    def __str__(self) -> str:
        return "a subscription" if self.is_secret else f"the subscription of {self.service} to {self.trigger}"


class Condition(NamedTuple):
    when: str
    once_per: str
    send: tuple[str, ...]


@dataclass(frozen=True, repr=False)
class Service:
    name: str
    type: str
    options: Object

    @property
    def references(self) -> set[str]:
        return self._found(_REFERENCE)

    @property
    def sure_references(self) -> set[str]:
        """Those that are a word of their own, and so no dollar sign in a password."""
        return self._found(_SURE_REFERENCE)

    def _found(self, pattern: re.Pattern[str]) -> set[str]:
        texts = (each for _, each in leaves(self.options) if isinstance(each, str))
        return {name for text in texts for name in pattern.findall(text)}

    def with_secrets(self, secret: Mapping[str, bytes]) -> "Service":
        """A reference to no entry stays as it is, since a password may hold a dollar sign."""

        def entry(reference: re.Match[str]) -> str:
            return secret.get(reference[1], reference[0].encode()).decode(errors="replace").rstrip("\r\n")

        def filled(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: filled(each) for key, each in value.items()}
            if isinstance(value, list):
                return list(map(filled, value))
            return _REFERENCE.sub(entry, value) if isinstance(value, str) else value

        return Service(self.name, self.type, filled(self.options))

    def key_for(self, recipient: str) -> str:
        """The recipient's URL or key, for a service that lists them."""
        if not (found := dig(option(self.options, _BY_RECIPIENT[self.type]), recipient)):
            raise InputError(f"the service's {_BY_RECIPIENT[self.type]} lack its recipient")
        return str(found)


@dataclass(frozen=True, repr=False)
class Route:
    """All that a subscription needs, and it is sound."""

    service: Service
    conditions: tuple[Condition, ...]
    templates: dict[str, tuple[str, Object]]
    """By name: the message, and the part for this service."""

    @property
    def texts(self) -> list[str]:
        """Those that are Go templates."""
        return [
            text
            for message, part in self.templates.values()
            for _, text in (((), message), *leaves(part))
            if isinstance(text, str) and "{{" in text
        ]

    def mentions(self, *words: str) -> bool:
        texts = [*self.texts, *(text for each in self.conditions for text in each[:2])]
        return any(word in text for text in texts for word in words)


@dataclass(frozen=True, repr=False)
class Config:
    data: Mapping[str, Any]
    mask: Mask = NOTHING_SECRET
    _routes: dict[tuple[str, str], Route] = field(default_factory=dict, compare=False)

    def is_secret(self, key: str) -> bool:
        return self.mask.hides(("data", key))

    def _read(self, key: str, shape: type[T]) -> T:
        return _read(self.data.get(key), shape, f"{key} in {CONFIG}")

    @cached_property
    def context(self) -> dict[str, str]:
        entries = self._read("context", dict[Any, Any])
        return {
            str(key): MASK if self.is_secret("context") else text_of(entries, str(key)) for key in entries
        }

    @cached_property
    def _listed(self) -> list[Object]:
        return self._read("subscriptions", list[Object])

    def subscriptions_by_labels(self, labels: Object) -> Iterator[Subscription]:
        for each in self._listed:
            if parse_selector(text_of(each, "selector")).matches(labels):
                for trigger in _texts(each, "triggers") or self._default_triggers(""):
                    for recipient in _texts(each, "recipients"):
                        service, to, *_ = *recipient.split(":"), ""
                        yield Subscription(trigger, service, to, self.is_secret("subscriptions"))

    def subscriptions_in(self, key: str, value: str, *, is_secret: bool) -> Iterator[Subscription]:
        """Of one annotation."""
        if key.endswith(LEGACY):
            raise InputError(
                "this form of subscription is not read", hint=f"write {PREFIX}be.TRIGGER.SERVICE"
            )
        wanted: list[tuple[list[str], str, list[str]]] = []
        if key.startswith(PREFIX + "be."):
            *triggers, service = key.removeprefix(PREFIX + "be.").split(".")[:2]
            recipients = list(filter(None, map(str.strip, value.split(";")))) if value else [""]
            wanted.append((triggers, service, recipients))
        elif key.startswith(PREFIX + "ptions"):
            for each in _read(value, list[Object], "it"):
                for to in _converted(option(each, "destinations"), list[Object], "a list of destinations"):
                    wanted.append((_texts(each, "trigger"), text_of(to, "service"), _texts(to, "recipients")))
        if not wanted or not all(recipients for *_, recipients in wanted):
            raise InputError("it subscribes no recipient")
        for triggers, service, recipients in wanted:
            for trigger in triggers or self._default_triggers(service):
                yield from (Subscription(trigger, service, each, is_secret) for each in recipients)

    def _default_triggers(self, service: str) -> list[str]:
        key = own if (own := f"defaultTriggers.{service}") in self.data else "defaultTriggers"
        if key not in self.data:
            raise InputError(f"a subscription names no trigger, and {CONFIG} has no defaultTriggers")
        return self._read(key, list[str])

    def route(self, wanted: Subscription) -> Route:
        """Its errors say which subscription is not delivered."""
        try:
            if not (route := self._routes.get(wanted[:2])):
                route = self._routes[wanted[:2]] = self._route(wanted)
            if route.service.type in _BY_RECIPIENT:
                route.service.key_for(wanted.recipient)
        except KeyhaulError as error:
            raise undelivered(wanted, error) from None
        return route

    def _route(self, wanted: Subscription) -> Route:
        service, key = self._service(wanted.service), f"trigger.{wanted.trigger}"
        if key not in self.data:
            raise InputError(f"{CONFIG} has no such trigger")
        conditions = tuple(
            Condition(text_of(each, "when") or "false", text_of(each, "oncePer"), tuple(_texts(each, "send")))
            for each in self._read(key, list[Object])
        )
        for condition in conditions:
            for name, text in (("when", condition.when), ("oncePer", condition.once_per or "nil")):
                try:
                    expressions.check(text)
                except InputError as error:
                    raise InputError(f"its trigger's {name} cannot be used: {error.message}") from None
        self.context  # noqa: B018
        names = {name for each in conditions for name in each.send}
        shown = {name: "a template" if self.is_secret(key) else f"the template {name}" for name in names}
        return Route(
            service, conditions, {name: self._template(name, shown[name], service) for name in names}
        )

    def _service(self, name: str) -> Service:
        for key in self.data:
            parts = str(key).split(".")
            if parts[0] == "service" and len(parts) in (2, 3) and parts[-1] == name:
                if parts[1] not in SERVICE_TYPES:
                    hint = f"use one of {', '.join(SERVICE_TYPES)}"
                    raise InputError(f"keyhaul has no sender for {parts[1]}", hint=hint)
                return Service(name, parts[1], self._read(key, dict[Any, Any]))
        raise InputError(f"{CONFIG} has no such service")

    def _template(self, name: str, shown: str, service: Service) -> tuple[str, Object]:
        if (key := f"template.{name}") not in self.data:
            raise InputError(f"{CONFIG} lacks {shown}")
        if self.is_secret(key):
            raise InputError(
                f"{shown} is encrypted or holds a secret, and a message may hold none",
                hint=f"encrypt only {SECRET_NAME}",
            )
        whole = _read(self.data[key], dict[Any, Any], shown)
        part = option(whole, service.type)
        part = _converted(
            dig(part, service.name) if service.type == "webhook" else part, dict[Any, Any], shown
        )
        if service.type == "github" and option(part, "checkRun"):
            raise InputError(f"{shown} makes a checkRun, which keyhaul does not send", hint="use status")
        message = text_of(whole, "message")
        try:
            for text in (message, *(each for _, each in leaves(part) if isinstance(each, str))):
                translated(text)
        except InputError as error:
            raise InputError(f"{shown} cannot be used: {error.message}", hint=error.hint) from None
        return message, part


def undelivered(wanted: Subscription, error: KeyhaulError) -> KeyhaulError:
    error = error.at(None)
    error.message = f"{wanted} is not delivered: {error.message}"
    return error


def _read(text: Any, shape: type[T], what: str) -> T:
    try:
        documents = load_yaml(str(text or "").encode(errors="replace"))
    except KeyhaulError:
        raise InputError(f"{what} is not valid YAML") from None
    return _converted(documents[0] if documents else None, shape, what)


def _converted(value: Any, shape: type[T], what: str) -> T:
    try:
        return shape() if value is None else msgspec.convert(value, shape)
    except msgspec.ValidationError:
        raise InputError(f"{what} has the wrong shape") from None


def _texts(entries: Object, name: str) -> list[str]:
    return list(map(scalar_text, _converted(option(entries, name), list[Any], f"the list `{name}`")))
