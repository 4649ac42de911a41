"""What is told, where it goes, and the requests that take it there."""

import base64
import ssl
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import msgspec

from keyhaul.errors import InputError
from keyhaul.model import Object


class Subscriber(NamedTuple):
    """What has asked for a message."""

    namespace: str
    name: str
    uid: str


@dataclass(frozen=True, kw_only=True)
class Message:
    """All of it is plain text that may be shown."""

    kind: str
    namespace: str
    name: str
    key: str
    """The same for all messages about one thing in one cluster. Paging services join them by it."""
    state: Literal["success", "pending", "failure"]
    reason: str
    """One word in CamelCase."""
    text: str
    time: str
    reporter: str
    subscriber: Subscriber
    system: str = ""
    """The name under which alerting rules know the reporter's product."""
    fields: Mapping[str, str] = field(default_factory=dict)
    document: Object = field(default_factory=dict)
    """What a generic webhook gets."""
    commit: str = ""
    status_name: str = ""
    pull_request: int = 0
    comment_key: str = ""
    """A comment that has it is replaced."""

    @property
    def is_error(self) -> bool:
        return self.state == "failure"

    @property
    def severity(self) -> str:
        return "error" if self.is_error else "info"

    @property
    def title(self) -> str:
        return f"{self.kind.lower()}/{self.name}.{self.namespace}"


@dataclass(frozen=True, kw_only=True, repr=False)
class Destination:
    """Any of it may be secret."""

    type: str
    address: str = ""
    channel: str = ""
    username: str = ""
    password: str = ""
    token: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    proxy: str = ""
    tls: ssl.SSLContext | None = None
    seconds: float = 15.0

    def needs(self, name: Literal["address", "channel", "token", "username", "password"]) -> str:
        if not (value := str(getattr(self, name))):
            raise InputError(f"it has no {name}")
        return value

    @property
    def authorization(self) -> dict[str, str]:
        if self.token:
            return {"Authorization": f"Bearer {self.token}"}
        return self.basic_authorization if self.username and self.password else {}

    @property
    def basic_authorization(self) -> dict[str, str]:
        pair = f"{self.needs('username')}:{self.needs('password')}".encode()
        return {"Authorization": f"Basic {base64.b64encode(pair).decode()}"}


@dataclass(frozen=True, repr=False)
class Request:
    url: str
    body: bytes
    headers: Mapping[str, str] = field(default_factory=dict)
    method: str = "POST"
    is_refusal: Callable[[Any], bool] | None = None
    """For a service that answers 200 and says in its JSON that it has refused."""
    then: Callable[[Any], "Request"] | None = None
    """Makes the next one from the JSON of the answer."""

    @classmethod
    def of(
        cls, url: str, payload: object, headers: Mapping[str, str] | None = None, **more: Any
    ) -> "Request":
        return cls(url, msgspec.json.encode(payload), headers or {}, **more)


Sender = Callable[[Destination, Message], list[Request]]
Letter = Callable[[], Awaitable[tuple[Destination, Message]]]
"""Made when its turn comes, so that a Secret is read as it is then."""
