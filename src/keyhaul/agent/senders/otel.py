"""One span over OTLP/HTTP, in protobuf, which every collector takes. The numbers are those of its fields."""

import hashlib
from collections.abc import Mapping
from datetime import datetime
from urllib.parse import urlsplit

from keyhaul.agent.senders.message import Destination, Message, Request

_INTERNAL, _OK, _ERROR = 1, 1, 2


def otel(to: Destination, message: Message) -> list[Request]:
    """All that one subscriber hears of one revision makes one trace."""
    subscriber = message.subscriber
    trace = hashlib.sha256(f"{subscriber.uid}:{message.fields.get('revision', 'unknown')}".encode()).digest()
    own = hashlib.sha256(f"{message.key} {message.time} {message.text}".encode()).digest()
    nanoseconds = (int(datetime.fromisoformat(message.time).timestamp()) * 10**9).to_bytes(8, "little")
    subject = {"uid": message.key, "kind": message.kind, "name": message.name, "namespace": message.namespace}
    status = _field(2, message.text) + _number(3, _ERROR) if message.is_error else _number(3, _OK)
    span = (
        _field(1, trace[:16]),
        _field(2, own[:8]),
        _field(5, f"{message.kind}: {message.namespace}/{message.name}"),
        _number(6, _INTERNAL),
        *(_varint(field << 3 | 1) + nanoseconds for field in (7, 8)),
        _attributes(9, {f"object.{key}": value for key, value in subject.items()} | dict(message.fields)),
        _field(15, status),
    )
    service = {
        "service.name": f"{subscriber.namespace}/{subscriber.name}",
        "service.namespace": subscriber.namespace,
        "service.instance.id": subscriber.uid,
    }
    scope = _field(1, _field(1, "keyhaul")) + _field(2, b"".join(span))
    body = _field(1, _field(1, _attributes(1, service)) + _field(2, scope))
    parts, password = urlsplit(to.needs("address")), to.token or to.password
    bearer = {"Authorization": f"Bearer {password}"} if password else {}
    login = to.basic_authorization if to.username and to.password else bearer
    headers = {"Content-Type": "application/x-protobuf", **login, **to.headers}
    return [Request(parts._replace(path=parts.path or "/v1/traces").geturl(), body, headers)]


def _attributes(field: int, values: Mapping[str, str]) -> bytes:
    return b"".join(
        _field(field, _field(1, key) + _field(2, _field(1, text))) for key, text in values.items()
    )


def _field(field: int, value: str | bytes) -> bytes:
    data = value.encode() if isinstance(value, str) else value
    return _varint(field << 3 | 2) + _varint(len(data)) + data


def _number(field: int, value: int) -> bytes:
    return _varint(field << 3) + _varint(value)


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
