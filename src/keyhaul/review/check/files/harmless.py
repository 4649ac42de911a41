"""Tells the secrets in a clear file from the settings that lie beside them.

`encrypt` goes by the stricter `is_real` alone, since what it lets pass stays in clear for good.
Here the key and the look of a value must both say that it is harmless.
"""

import re
from base64 import b64decode
from contextlib import suppress

from keyhaul.errors import InputError, KeyPath
from keyhaul.review.check.files.references import is_filled_in
from keyhaul.secrets.sops.copies import is_credential, looks_random
from keyhaul.secrets.sops.real_values import credentials_in, is_real
from keyhaul.secrets.sops.selection import DEFAULT_RULE, leaves_of
from keyhaul.yamlio.parse import parse_json
from keyhaul.yamlio.tree import Mapping

_LONGEST = 500
_WORDS = r"[A-Za-z]++\d{0,2}(?>[-_. ][A-Za-z]++\d{0,2})*+"
_HOST = r"(?:[a-z0-9-]++(?>\.[a-z0-9-]++)*+|\[[0-9a-f:]{2,39}\])(?::\d{1,5})?"
_STEPS = r"(?>/(?>[a-z._-]++(?![^/?:@])|[\w.-]{0,15}))*+"
_OPTION = r"(?i:ssl\w*|tls|\w*timeout|charset|schema|useSSL|replicaSet|authSource|region)=[\w-]{1,20}"
_QUERY = rf"(?:\?{_OPTION}(?>&{_OPTION})*+)?"
# restic and JDBC put a word of their own in front.
_URL = re.compile(
    rf"(?:[a-z][a-z0-9]*+:)?[a-z][a-z0-9+]*+://{_HOST}(?>,{_HOST})*+{_STEPS}{_QUERY}|s3:{_HOST}/[a-z0-9.-]++{_STEPS}"
)
# Whoever knows such an address can use it.
_CAPABILITY = re.compile(r"hook|ping|push|ntfy|heartbeat|healthcheck|secret|token|private")
# The word need not come last: PASSWORD_DB is the password of a database, not its name.
_ABOUT_A_SECRET = re.compile(
    r"(?:\A|_)(?:(?:pass(?:w(?:or)?d|phrase|code)?|pwd?|pin|credential|secret|token|apikey)s?(?:_|\Z)|key_)"
)
_UUID = r"(?i:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})"
_ID_KEY = re.compile(
    r"(?:.*_)?(?:client|tenant|subscription|app|application|installation|account|project|org|organization)_?id"
)
_ID = re.compile(rf"{_UUID}|\d{{1,20}}|{_WORDS}")
_IMAGE = re.compile(rf"{_HOST}(?>/[a-z0-9._-]++)++(?::[\w.-]++)?(?:@sha256:[0-9a-f]{{64}})?")
_SETTINGS = [
    (re.compile(key), re.compile(value))
    for key, value in (
        (
            r"(?:.*_)?(?:url|uri|endpoint|address|addr|server|hosts|repo|repository|registry)",
            rf"(?=[^/:]*\.){_HOST}(?>,{_HOST})*+{_STEPS}",
        ),
        (r"(?:.*_)?(?:brokers|servers|hosts|nodes)", r"[a-z0-9.-]++:\d{2,5}(?>,[a-z0-9.-]++:\d{2,5})++"),
        (r"(?:.*_)?(?:period|interval|timeout|ttl|duration|retention)", r"(?:\d{1,6}(?:ms|[smhdw])?){1,3}"),
        (r"(?:.*_)?(?:(?:max|min)_.+|count|size|limit|replicas|retries|workers|version)", r"v?[\d.]{1,8}"),
        (
            r"(?:.*_)?(?:kind|driver|engine|scheme|protocol|mode|sslmode|provider|environment|format)|.+_db",
            _WORDS,
        ),
        (r"(?:.*_)?(?:cluster|server)_name", _WORDS),
        (r"(?:.*_)?arn", r"arn:aws[\w-]*+:[\w:/+=,.@-]++"),
        (r"key\d?|foo|test", r"value\d?|bar"),  # as examples have it
    )
]
# Shown to all who connect. A description is not, and people note passwords there.
_NOTICE = re.compile(r"(?:.*_)?(?:motd|banner)(?:_txt)?")
_PROSE = re.compile(r"[A-Za-z']++(?>[,.!?]?\s++[A-Za-z']++)++[.!?]?")
_SPEAKS_OF_A_SECRET = re.compile(r"(?i)pass|pwd|secret|token|key|\bpin\b|code|log.?in")


def is_secret_at(path: KeyPath, value: str) -> bool:
    key = next((step for step in reversed(path) if isinstance(step, str)), "")
    if not is_real(key, value):
        return False
    value = value.strip().strip("\"'")
    if is_filled_in(path, value):
        return False
    return is_credential(path) or not (_is_setting(_in_words(key), value) or _is_plain_json(value))


def _in_words(key: str) -> str:
    return re.sub(r"[-.]|(?<=[a-z])(?=[A-Z])", "_", key[-100:]).lower()


def _is_setting(key: str, value: str) -> bool:
    if key in ("ca_data", "cert_data"):
        with suppress(ValueError):
            return not is_real("", b64decode(value, validate=True).decode())
    if _NOTICE.fullmatch(key):
        return bool(_PROSE.fullmatch(value)) and not (
            looks_random(value) or _SPEAKS_OF_A_SECRET.search(value)
        )
    if len(value) > _LONGEST or _CAPABILITY.search(key):
        return False
    if _ABOUT_A_SECRET.search(key) and re.fullmatch(_WORDS, value) and not key.endswith(("_url", "_uri")):
        return False
    if _ID_KEY.fullmatch(key):
        return _ID.fullmatch(value) is not None
    if key.rpartition("_")[2] == "image":
        return _IMAGE.fullmatch(value) is not None
    if looks_random(value) or credentials_in(value) or _CAPABILITY.search(value):
        return False
    return bool(_URL.fullmatch(value)) or any(
        keys.fullmatch(key) and values.fullmatch(value) for keys, values in _SETTINGS
    )


def _is_plain_json(value: str) -> bool:
    """Such as the `config` of an Argo CD cluster that needs no login. A token may also be a key."""
    with suppress(InputError):
        if value.startswith("{") and isinstance(tree := parse_json(value), Mapping):
            leaves = list(leaves_of(tree, DEFAULT_RULE))
            return bool(leaves) and not any(
                looks_random(" ".join(map(str, leaf.path)))
                or is_secret_at(_up_to_a_secret(leaf.path), str(leaf.value))
                for leaf in leaves
            )
    return False


def _up_to_a_secret(path: KeyPath) -> KeyPath:
    """In a map such as `passwords`, a key like `db` says whose password it is."""
    is_below = any(_ABOUT_A_SECRET.search(_in_words(str(key))) for key in path[:-1])
    return (*path[:-1], "password") if is_below else path
