"""Which Alerts want an event, and what each of their Providers is then given."""

import re
import socket
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from keyhaul.agent.alerts.directory import Declared, Directory
from keyhaul.agent.alerts.gathering import shown_metadata
from keyhaul.agent.alerts.news import Event
from keyhaul.agent.alerts.wordings import in_flux_words
from keyhaul.agent.senders.message import Destination, Message, Subscriber
from keyhaul.dialects.flux.notifications import COMMENTS, COMMIT_STATUSES, GENERIC, INCIDENTS, Alert, Provider
from keyhaul.errors import InputError, KeyhaulError
from keyhaul.kube.client import Client
from keyhaul.model import dig
from keyhaul.programs.threads import in_thread
from keyhaul.programs.tls import tls_context
from keyhaul.source.github_app import app_token
from keyhaul.source.proxy import Proxy
from keyhaul.state.report import timestamp
from keyhaul.state.settings import SyncSettings
from keyhaul.yamlio.objects import load_yaml, scalar_text

_ANNOTATIONS = "event.toolkit.fluxcd.io/"
_COMMIT = re.compile(r"(?:^|[@/])(?:sha1:|sha256:)?([0-9a-f]{40}|[0-9a-f]{64})$")
_CONTROLLERS = {
    "Kustomization": ("kustomize-controller", "v1"),
    "HelmRelease": ("helm-controller", "v2"),
    "ResourceSet": ("flux-operator", "v1"),
    "ResourceSetInputProvider": ("flux-operator", "v1"),
    "ArtifactGenerator": ("source-watcher", "v1beta1"),
}


@dataclass(frozen=True, repr=False)
class Notice:
    alert: Declared
    provider: Declared
    message: Message

    async def letter(self, client: Client, settings: SyncSettings) -> tuple[Destination, Message]:
        spec, message = self.provider.spec, self.message
        assert isinstance(spec, Provider)
        await in_thread(spec.check)
        if spec.commit_status_expr and spec.type in COMMIT_STATUSES:
            data = {"event": message.document, "alert": _seen(self.alert), "provider": _seen(self.provider)}
            message = replace(message, status_name=await in_thread(partial(spec.status_name.as_text, data)))
        return await _destination(client, settings, self.provider, spec), message


def notices(directory: Directory, events: list[Event]) -> Iterator[Notice]:
    """It may take a while, so it is for another thread."""
    by_id, now = {each.id: each for each in directory.objects}, timestamp()
    routes = [
        (each, each.spec, provider, provider.spec)
        for each in directory.objects
        if isinstance(each.spec, Alert) and not each.spec.suspend
        if (provider := by_id.get(each.id._replace(kind="Provider", name=each.spec.provider_ref.name)))
        if isinstance(provider.spec, Provider) and not provider.spec.suspend
    ]
    for event in events:
        labels = dig(event.manifest and event.manifest.body, "metadata", "labels")
        for alert, spec, provider, provided in routes:
            if _wants(alert, spec, event, labels if isinstance(labels, dict) else {}):
                message = _message(directory, alert, provider, event, now)
                if _is_for(provided.type, event, message):
                    yield Notice(alert, provider, message)


def _wants(alert: Declared, spec: Alert, event: Event, labels: dict[str, str]) -> bool:
    _, kind, namespace, name = event.subject
    return (
        (kind, namespace) in alert.reach
        and (event.is_error or spec.event_severity == "info")
        and any(each.selects(alert.namespace, kind, namespace, name, labels) for each in spec.event_sources)
        and spec.lets_through(event.message, *in_flux_words(event))
    )


def _is_for(provider_type: str, event: Event, message: Message) -> bool:
    if provider_type in COMMIT_STATUSES:
        is_status = event.is_verdict or event.is_error or "commit" in message.fields
        return bool(message.commit) and is_status and not event.is_repeat
    if provider_type in COMMENTS and (event.is_repeat or not message.pull_request):
        return False
    is_mending = event.is_recovery and provider_type in (*INCIDENTS, *COMMENTS)
    return not event.is_verdict or is_mending or provider_type in GENERIC


def _message(directory: Directory, alert: Declared, provider: Declared, event: Event, now: str) -> Message:
    subject, annotations = event.subject, shown_metadata(event.manifest, "annotations")
    fields = {
        key.removeprefix(_ANNOTATIONS): value
        for key, value in annotations.items()
        if key.startswith(_ANNOTATIONS)
    }
    fields |= dig(alert.shown, "spec", "eventMetadata") or {}
    fields |= {"summary": summary} if (summary := dig(alert.shown, "spec", "summary")) else {}
    fields = {key: value for key, value in fields.items() if value is not None} | dict(event.metadata)
    fields |= {"commit_status": "update"} if event.is_verdict else {}
    reporter, version = _CONTROLLERS.get(subject.kind, ("source-controller", "v1"))
    uid = directory.uid_of(subject)
    document = {
        "involvedObject": {
            "kind": subject.kind,
            "namespace": subject.namespace,
            "name": subject.name,
            "uid": uid,
            "apiVersion": event.manifest.body["apiVersion"]
            if event.manifest
            else f"{subject.group}/{version}",
        },
        "severity": "error" if event.is_error else "info",
        "timestamp": now,
        "message": event.message,
        "reason": event.reason,
        **({"metadata": fields} if fields else {}),
        "reportingController": reporter,
        "reportingInstance": socket.gethostname(),
    }
    # An artifact's own digest is no commit.
    revision = fields.get("revision", "") if "sha256:" not in fields.get("revision", "") else ""
    commit = _COMMIT.search(fields.get("commit") or fields.get("originRevision") or revision)
    pull_request = re.fullmatch("[0-9]{1,12}", fields.get("change_request", ""))
    is_pending = event.reason in ("Progressing", "DependencyNotReady")
    return Message(
        kind=subject.kind,
        namespace=subject.namespace,
        name=subject.name,
        key=uid,
        state="failure" if event.is_error else "pending" if is_pending else "success",
        reason=event.reason,
        text=event.message,
        time=now,
        reporter=reporter,
        subscriber=Subscriber(alert.namespace, alert.id.name, alert.uid),
        system="Flux",
        fields=fields,
        document=document,
        commit=commit[1] if commit else "",
        status_name=f"{subject.kind}/{subject.name}/{provider.uid.partition('-')[0]}".lower(),
        pull_request=int(pull_request[0]) if pull_request else 0,
        comment_key=f"flux-pr-comment-key:{provider.uid}/{subject}",
    )


def _seen(declared: Declared) -> dict[str, object]:
    """By an expression, whose result goes to the Git host."""
    metadata = {**declared.shown["metadata"], "namespace": declared.namespace, "uid": declared.uid}
    return {**declared.shown, "metadata": metadata}


async def _destination(
    client: Client, settings: SyncSettings, provider: Declared, spec: Provider
) -> Destination:
    references = {
        "secretRef": spec.secret_ref,
        "proxySecretRef": spec.proxy_secret_ref,
        "certSecretRef": spec.cert_secret_ref,
    }
    secret, proxy, certificates = [
        await provider.secret(client, settings, each.name, field) if each else {}
        for field, each in references.items()
    ]
    is_git_host = spec.type.startswith("git") or spec.type in COMMIT_STATUSES
    certificates = certificates or (secret if is_git_host else {})
    authority = certificates.get("ca.crt") or certificates.get("caFile")
    own = certificates.get("tls.crt") or certificates.get("certFile")
    key = certificates.get("tls.key") or certificates.get("keyFile")
    tls = None
    if authority or own:
        tls = await in_thread(partial(tls_context, authority, own, key, with_system_roots=True))
    older = (spec.proxy or _entry(secret, "proxy")).encode()
    via = Proxy.from_secret(proxy or {"address": older}) if spec.proxy_secret_ref or older else None
    token = _entry(secret, "token")
    if spec.type.startswith("github") and "githubAppID" in secret:
        entries = {**certificates, **secret}
        token = await in_thread(partial(app_token, entries, spec.seconds, via))
    return Destination(
        type=spec.type,
        address=_entry(secret, "address") or spec.address,
        channel=spec.channel,
        username=(_entry(secret, "username") if "password" in secret else "") or spec.username,
        password=_entry(secret, "password"),
        token=token,
        headers=_headers(secret.get("headers", b"")),
        proxy=via.with_login if via else "",
        tls=tls,
        seconds=spec.seconds,
    )


def _entry(secret: dict[str, bytes], key: str) -> str:
    return secret.get(key, b"").decode("utf-8-sig", errors="replace").strip()


def _headers(text: bytes) -> dict[str, str]:
    try:
        found = next(iter(load_yaml(text)), None) or {}
        return {str(name): scalar_text(value) for name, value in found.items()}
    except (KeyhaulError, AttributeError):
        raise InputError("the entry `headers` of its Secret is not a YAML map") from None
