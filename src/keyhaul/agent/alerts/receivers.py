"""Flux's Receivers: at which path each answers, how its sender proves itself, and what it asks for."""

import asyncio
import hashlib
import hmac
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import parse_qs

import msgspec

from keyhaul.agent.alerts.directory import Declared, Directory, load
from keyhaul.agent.alerts.gathering import flux_id
from keyhaul.agent.alerts.hub import Hub
from keyhaul.dialects.flux.notifications import Receiver
from keyhaul.errors import InputError, KeyhaulError, UnavailableError
from keyhaul.kube.client import Client
from keyhaul.model import Object, ObjectId, dig
from keyhaul.programs.threads import in_thread
from keyhaul.state.settings import SyncSettings

FRESH_SECONDS = 2.0
"""Strangers can ask for any path, so the cluster is asked no more often than this."""
_READ_SECONDS = 5.0
_HASHES = ("sha1", "sha256", "sha512")
_HUB = ("X-Hub-Signature-256", "X-Hub-Signature")
_SIGNATURES = {"generic-hmac": ("X-Signature",), "github": _HUB, "bitbucket": _HUB}
_TOKENS = {"gitlab": "X-Gitlab-Token", "harbor": "Authorization"}
_EVENTS = {
    "github": "X-GitHub-Event",
    "gitlab": "X-Gitlab-Event",
    "bitbucket": "X-Event-Key",
    "cdevents": "Ce-Type",
}
_ALWAYS_JSON = ("acr", "cdevents", "dockerhub", "nexus", "quay")

Headers = Mapping[str, str]


@dataclass(frozen=True, repr=False)
class Hook:
    declared: Declared
    spec: Receiver
    token: bytes
    is_usable: bool

    def is_proven(self, headers: Headers, body: bytes) -> bool:
        """For any other type, to know the path is the proof."""

        def sent(name: str) -> bytes:
            return headers.get(name, "").encode(errors="surrogateescape")

        kind = self.spec.type
        if kind in _TOKENS:
            return hmac.compare_digest(
                *(hashlib.sha256(each).digest() for each in (sent(_TOKENS[kind]), self.token))
            )
        if kind == "nexus":
            return self._is_signed(b"sha1=" + sent("X-Nexus-Webhook-Signature"), body)
        if kind in _SIGNATURES:
            return self._is_signed(next(filter(None, map(sent, _SIGNATURES[kind])), b""), body)
        return True

    def _is_signed(self, signature: bytes, body: bytes) -> bool:
        name, _, digest = signature.partition(b"=")
        if (algorithm := name.decode(errors="replace")) not in _HASHES:
            return False
        return hmac.compare_digest(digest.lower(), hmac.digest(self.token, body, algorithm).hex().encode())

    def wants(self, headers: Headers) -> bool:
        if not (self.spec.events and (header := _EVENTS.get(self.spec.type))):
            return True
        return headers.get(header, "").lower() in map(str.lower, self.spec.events)

    def targets(self, headers: Headers, body: bytes) -> list[ObjectId]:
        """The payload can only leave some out. It may block, so it is for another thread."""
        spec, found = self.spec, []
        has_filters = any(map(spec.filters, spec.resources))
        payload = self._payload(headers, body) if has_filters or spec.type in _ALWAYS_JSON else {}
        for index, target in self.declared.targets:
            for each in spec.filters(spec.resources[index]):
                if isinstance(verdict := each.evaluate({"res": target, "req": payload}), str):
                    raise InputError("its filter cannot be evaluated for this payload")
                if not verdict:
                    break
            else:
                found.append(
                    flux_id(target["kind"], target["metadata"]["namespace"], target["metadata"]["name"])
                )
        return found

    def _payload(self, headers: Headers, body: bytes) -> Object:
        form = headers.get("Content-Type", "").partition(";")[0].strip().lower()
        try:
            if form == "application/x-www-form-urlencoded" and self.spec.type in ("github", "bitbucket"):
                body = parse_qs(body.decode())["payload"][0].encode()
            elif form != "application/json" and self.spec.type not in _ALWAYS_JSON:
                return {}
            payload = msgspec.json.decode(body, type=dict[str, object])
        except (ValueError, KeyError, RecursionError, msgspec.DecodeError):
            raise InputError("the payload is not a JSON object") from None
        if self.spec.type == "cdevents" and not str(dig(payload, "context", "type")).startswith(
            "dev.cdevents"
        ):
            raise InputError("the payload is not a CDEvent")
        return payload


class Receivers:
    """A standby renders nothing, so it goes by what the leader has stored."""

    def __init__(self, hub: Hub, settings: SyncSettings) -> None:
        self._hub, self._settings, self._reading = hub, settings, asyncio.Lock()
        self._hooks: dict[bytes, Hook] | None = None
        self._read_at = -FRESH_SECONDS
        self._read_from: Directory | None = None

    async def find(self, digest: str) -> Hook | None:
        """If the cluster does not answer, the last ones hold."""
        async with self._reading:
            hub = self._hub
            is_old = time.monotonic() - self._read_at >= FRESH_SECONDS or hub.directory is not self._read_from
            if is_old and hub.client:
                self._read_from = hub.directory
                with suppress(KeyhaulError, TimeoutError):
                    async with asyncio.timeout(_READ_SECONDS):
                        self._hooks = await self._read(hub.client)
                self._read_at = time.monotonic()
        if self._hooks is None:
            raise UnavailableError("the Receivers are not known yet")
        return self._hooks.get(_key(digest))

    async def _read(self, client: Client) -> dict[bytes, Hook]:
        directory = self._hub.directory or await load(client, self._settings.name)
        receivers = [each for each in directory.objects if each.id.kind == "Receiver"]
        hooks = await asyncio.gather(*(self._hook(client, each) for each in receivers))
        return {_key(_digest(each)): each for each in hooks if each}

    async def _hook(self, client: Client, declared: Declared) -> Hook | None:
        spec, token = declared.spec, b""
        assert isinstance(spec, Receiver)
        try:
            if spec.secret_ref:
                secret = await declared.secret(client, self._settings, spec.secret_ref.name, "secretRef")
                if not (token := secret.get("token", b"")):
                    raise InputError("its Secret has no token", key_path=("spec", "secretRef"))
        except KeyhaulError as error:
            if isinstance(error, UnavailableError):
                raise
            self._hub.note(declared, "a Receiver cannot answer", error)
            return None
        self._hub.note(declared, "", None)
        try:
            await in_thread(spec.check)
        except KeyhaulError:  # the render has warned of it
            return Hook(declared, spec, token, is_usable=False)
        return Hook(declared, spec, token, is_usable=not spec.suspend)


def _digest(hook: Hook) -> str:
    own = hook.declared.id
    return hashlib.sha256(hook.token + own.name.encode() + own.namespace.encode()).hexdigest()


def _key(digest: str) -> bytes:
    """Hashed once more, so that the time of a search tells nothing of a path."""
    return hashlib.sha256(digest.encode(errors="replace")).digest()
