"""Generic webhooks, and the services that alert, page and annotate."""

import hashlib
import hmac
import re
from datetime import datetime
from urllib.parse import urlsplit

import msgspec

from keyhaul.agent.senders.message import Destination, Message, Request
from keyhaul.problems import shortened


def generic(to: Destination, message: Message) -> list[Request]:
    body, headers = msgspec.json.encode(message.document), {"Gotk-Component": message.reporter, **to.headers}
    if to.type == "generic-hmac":
        headers["X-Signature"] = "sha256=" + hmac.digest(to.needs("token").encode(), body, "sha256").hex()
    return [Request(to.needs("address"), body, headers)]


def alertmanager(to: Destination, message: Message) -> list[Request]:
    labels, annotations = dict(message.fields), {"message": message.text}
    if "summary" in labels:
        annotations["summary"] = labels.pop("summary")
    # Before 0.27 it refuses a whole alert for one label such as app-version.
    labels = {re.sub(r"^(?=\d)|[^A-Za-z0-9_]", "_", key): value for key, value in labels.items()}
    labels |= {
        "alertname": f"{message.system}{message.kind}{message.reason.capitalize()}",
        "severity": message.severity,
        "reason": message.reason,
        "kind": message.kind,
        "name": message.name,
        "namespace": message.namespace,
        "reportingcontroller": message.reporter,
    }
    alert = {"status": "firing", "labels": labels, "annotations": annotations, "startsAt": message.time}
    return [Request.of(to.needs("address"), [alert], to.authorization)]


def grafana(to: Destination, message: Message) -> list[Request]:
    facts = {**message.fields, "kind": message.kind, "name": message.name, "namespace": message.namespace}
    tags = [": ".join(part.replace(":", "|") for part in each) for each in facts.items()]
    payload = {
        "when": int(datetime.fromisoformat(message.time).timestamp()),
        "text": message.title,
        "tags": [message.system.lower(), message.reporter, *tags],
    }
    return [Request.of(to.needs("address"), payload, to.authorization)]


def datadog(to: Destination, message: Message) -> list[Request]:
    system = message.system.lower()
    tags = {f"{system}_reporting_controller": message.reporter, f"{system}_reason": message.reason}
    tags |= {"kube_kind": message.kind, "kube_name": message.name, "kube_namespace": message.namespace}
    payload = {
        "title": f"Events from the {message.kind} {message.name}/{message.namespace}",
        "text": shortened(message.text, 3900).replace("@", "@\u200b"),
        "tags": [f"{key}:{value}".lower() for key, value in (*tags.items(), *message.fields.items())],
        "source_type_name": f"{system}cd",
        "date_happened": int(datetime.fromisoformat(message.time).timestamp()),
        "alert_type": message.severity,
    }
    url = urlsplit(to.needs("address"))._replace(path="/api/v1/events").geturl()
    return [Request.of(url, payload, {"DD-API-KEY": to.needs("token")})]


def pagerduty(to: Destination, message: Message) -> list[Request]:
    """A success resolves the incident, and is recorded as a change."""
    if message.state == "pending":
        return []
    server = "{0.scheme}://{0.netloc}".format(urlsplit(to.needs("address")))
    route = {"routing_key": to.needs("channel")}
    facts = {
        "summary": f"{in_words(message.reason)}: {message.kind}/{message.name}".lower(),
        "source": f"{message.system} {message.reporter}",
        "timestamp": message.time,
        "custom_details": {"message": message.text, "metadata": message.fields},
    }
    event = {**route, "dedup_key": message.key}
    if message.is_error:
        facts |= {"severity": "error", "component": message.name, "group": message.kind}
        return [Request.of(f"{server}/v2/enqueue", {**event, "event_action": "trigger", "payload": facts})]
    return [
        Request.of(f"{server}/v2/enqueue", {**event, "event_action": "resolve"}),
        Request.of(f"{server}/v2/change/enqueue", {**route, "payload": facts}),
    ]


def opsgenie(to: Destination, message: Message) -> list[Request]:
    payload = {
        "message": shortened(f"{message.kind}/{message.name}", 130),
        "alias": hashlib.sha256(f"{message.key}/{message.reason}".encode()).hexdigest(),
        "description": message.text,
        "details": {**message.fields, "severity": message.severity},
    }
    return [Request.of(to.needs("address"), payload, {"Authorization": f"GenieKey {to.needs('token')}"})]


def incident_io(to: Destination, message: Message) -> list[Request]:
    if message.state == "pending":
        return []
    facts = {"severity": message.severity, "reason": message.reason, "reportingController": message.reporter}
    payload = {
        "title": f"{message.title}: {message.reason}",
        "status": "firing" if message.is_error else "resolved",
        "deduplication_key": message.key,
        "description": message.text,
        "metadata": {**message.fields, **facts},
    }
    return [Request.of(to.needs("address"), payload, {"Authorization": f"Bearer {to.needs('token')}"})]


def in_words(reason: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", reason).lower()
