"""Rewrites a chart so that each function that draws at random prints a stub with its arguments. No I/O.

The output of such a chart, the probe, is always the same. A value in it shows where the real one is random,
and it changes only with what feeds that value.
"""

import base64
import gzip
import hashlib
import io
import re
import tarfile
from contextlib import suppress
from typing import Any

from keyhaul import limits
from keyhaul.build.charts.chart import unpack
from keyhaul.build.charts.needs import action_spans

STUB = re.compile(r"qzq([rtkhe])([0-9a-z]*?)zqz", re.IGNORECASE)
"""Its kind, and its arguments. It is fit for a name, and for YAML with no quotes."""
RANDOM, TIME, PEM, HASH, CIPHERTEXT = "rtkhe"
TIMES = ("1987-03-04T05:06:07", "2012-11-25T21:48:59")

_CALLS = {
    rb"rand(AlphaNum|Alpha|Ascii|Numeric|Bytes)": rb"printf `qzqr\1%vzqz`",
    rb"randInt": rb"printf `qzqrInt%vto%vzqz`",
    rb"uuidv4": rb"(print `qzqrUuidzqz`)",
    rb"shuffle": rb"printf `qzqrShuffle%xzqz`",
    rb"bcrypt": rb"printf `qzqh%xzqz`",
    rb"htpasswd": rb"printf `%v:qzqh%xzqz`",
    rb"encryptAES": rb"printf `qzqe%x00%xzqz`",
    rb"genPrivateKey": rb"printf `qzqk%vzqz`",
    rb"gen(?:CA|SelfSignedCert|SignedCert)(?:WithKey)?": rb"dict `Cert` `qzqkCertzqz` `Key` `qzqkKeyzqz`",
    rb"now": rb"(toDate `2006-01-02T15:04:05` `TIME`)",
}
_TOKEN = re.compile(rb'"(?>[^"\\\n]|\\.)*+"|`[^`]*+`|[\w.$]+')
# What is cut or hashed right after it is drawn is as random as before, and its stub must stay readable.
_RESHAPED = re.compile(
    rb"((?<![\w.$])(?:rand[A-Z][a-zA-Z]+ +[\w.$]+|uuidv4))"
    rb"(?:\s*\|\s*(?:sha\d+sum|b32enc|trunc -?\d+|substr \d+ \d+))+"
)
_WORD_END = re.compile(r"[A-Za-z0-9]*\Z")
_WORD_START = re.compile(r"(?: [+-]\d{4} \w+|[A-Za-z0-9]*)")


def stubbed_file(name: str, data: bytes, time: str, depth: int = 0) -> bytes:
    if not name.endswith(".tgz") or "charts/" not in name or depth > limits.SUBCHART_DEPTH:
        return _stubbed(data, time)
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for member, content in unpack(data).items():
            stubbed, info = stubbed_file(member, content, time, depth + 1), tarfile.TarInfo(f"chart/{member}")
            info.size = len(stubbed)
            tar.addfile(info, io.BytesIO(stubbed))
    return gzip.compress(packed.getvalue(), compresslevel=1)


def stubbed_values(value: Any, time: str) -> Any:
    if isinstance(value, dict):
        return {key: stubbed_values(each, time) for key, each in value.items()}
    if isinstance(value, list):
        return [stubbed_values(each, time) for each in value]
    if isinstance(value, str) and "{{" in value:
        return _stubbed(value.encode(errors="replace"), time).decode()
    return value


def _stubbed(data: bytes, time: str) -> bytes:
    def token(found: re.Match[bytes]) -> bytes:
        if found[0].startswith(b'"'):  # it may be for tpl
            return _stubbed(found[0], time)
        for pattern, stub in _CALLS.items():
            if call := re.fullmatch(b"%b(?P<field>\\.[\\w.]+)?" % pattern, found[0]):
                return call.expand(stub).replace(b"TIME", time.encode()) + (call["field"] or b"")
        return found[0]

    pieces, done = [], 0
    for start, end in action_spans(data):
        pieces += [data[done:start], _TOKEN.sub(token, _RESHAPED.sub(rb"\1", data[start:end]))]
        done = end
    return b"".join([*pieces, data[done:]])


def with_time_stubs(probe: Any, later: Any) -> Any:
    """A time has too many formats to be a stub, so it is found by probing at two times."""
    if probe == later:
        return probe
    if isinstance(probe, str) and isinstance(later, str):
        if (inner := decoded(probe)) and (other := decoded(later)):
            return encoded(with_time_stubs(inner, other))
        lines, others = probe.split("\n"), later.split("\n")
        if len(lines) == len(others):
            return "\n".join(map(_line_with_time_stub, lines, others))
    return _time_stub(str(probe))


def _line_with_time_stub(line: str, other: str) -> str:
    if line == other:
        return line
    head = _WORD_END.sub("", _common_start(line, other))
    tail = _common_start(line[len(head) :][::-1], other[len(head) :][::-1])[::-1]
    tail = _WORD_START.sub("", tail, count=1)
    return head + _time_stub(line[len(head) : len(line) - len(tail)]) + tail


def _common_start(one: str, other: str) -> str:
    differing = (index for index, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1])
    return one[: next(differing, len(other))]


def _time_stub(text: str) -> str:
    return f"qzq{TIME}{hashlib.sha256(ascii(text).encode()).hexdigest()}zqz"


def decoded(text: str) -> str | None:
    with suppress(ValueError):
        return base64.b64decode(text, validate=True).decode()
    return None


def encoded(text: str) -> str:
    return base64.b64encode(text.encode()).decode()
