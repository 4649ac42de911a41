"""Values that say where a secret is: a variable, a file, or a key of a Secret.

A password may begin with `$` or hold a colon. So a form counts only if no one would choose it by chance,
or if the key above the value says that a name is expected.
"""

import re

from keyhaul.errors import KeyPath
from keyhaul.secrets.sops.copies import is_credential, looks_random
from keyhaul.secrets.sops.real_values import is_real, is_reference

_VARIABLE = r"[A-Z][A-Z0-9]*+(?>_++[A-Z0-9]++)++"
# What an application expands by itself. These may also stand inside a longer value.
_EXPANDED = re.compile(
    r"\$__(?:env|file|vault)\{[\w./:#-]{1,200}\}"  # Grafana
    r"|%\{(?:env|file|cfg):[\w./-]{1,200}\}%"  # Stalwart
    r"|%env\([\w:]{1,200}\)%"  # Symfony
    r"|\{(?:env[.:]|file[.:])[\w./-]{1,200}\}"  # Caddy and others
    rf"|\{{(?:\$|(?=FRIGATE_)){_VARIABLE}\}}"  # Caddy, Frigate
)
_WHOLE = re.compile(
    r"(?:os\.environ/|process\.env\.)[A-Za-z_]\w*"
    rf"|\$?(?i:env)(?::(?://)?|\.){_VARIABLE}|env\((?:{_VARIABLE}|[A-Z][A-Z0-9]*+)\)"
    r"|!(?:secret|env_var) [A-Za-z_]\w*"  # Home Assistant
    r"|(?:file:(?://)?)?/(?:run|var|etc|mnt|vault|secrets?|config|opt)(?>/[\w.-]++)++"
)
# Argo CD's $KEY and $SECRET:KEY.
_ARGO = re.compile(r"\$(?:[a-z][a-z0-9.-]*+:)?[A-Za-z][\w.-]*+")
_ARGO_KEY = re.compile(r"webhook\.\w+\.\w+|(?:.*\.)?(?:clientSecret|clientID|bindPW)")
_ARGO_PLACE = re.compile(r"\$(?:(?:dex|oidc|plugin)\.|[a-z0-9]++-[a-z0-9-]++:)")
_ENDS_AS_A_KEY = re.compile(r"(?i)(?:secret|token|password|key)\Z")
_WANTS_A_NAME = re.compile(
    r"(?i)existing.?secret|secret.?(?:key.?)?(?:name|ref(?!resh))|from.?(?:env|secret)|env.?var.?name"
)
# Only as a map or a list. A value right under such a key is the keys themselves.
_HOLDS_NAMES = re.compile(r"(?i)secret.?keys\Z")
_SETTING = re.compile(
    r"""(?<![\w.-])([\w.-]{1,100}+)["']?[ \t]{0,40}[:=][ \t]{0,40}["']?(?=([^\s"']{1,200}))"""
)
_NAME = re.compile(r"[A-Za-z]++\d{0,2}(?>[-._/]++(?:[A-Za-z]++\d{0,2}[a-z]?|\d{1,2}))*+")
_SECRET_VARIABLE = re.compile(r"(?:[A-Z][A-Z0-9]*+_++)+(?:PASS(?:WORD)?|TOKEN|SECRET|KEY)")
_AS_VARIABLE = "${NAME}"
_LONGEST = 300


def is_filled_in(path: KeyPath, value: str) -> bool:
    """Something else supplies the secret."""
    value = value.strip()
    if is_reference(value) or _is_expanded(path, value):
        return True
    if len(value) > _LONGEST or looks_random(value):
        return False
    return _WHOLE.fullmatch(value) is not None or _is_argos(str(path[-1]) if path else "", value)


def names_a_secret(path: KeyPath, value: str) -> bool:
    """As `existingSecretPassword: admin-password` does among a chart's values. A Secret holds no names."""
    is_expected = any(_WANTS_A_NAME.search(str(key)) for key in path[-2:]) or any(
        _HOLDS_NAMES.search(str(key)) for key in path[-2:-1]
    )
    if not is_expected or len(value) > _LONGEST or looks_random(value) or not _NAME.fullmatch(value):
        return False
    # Under such a map, a chart may also take the password itself.
    return bool(_WANTS_A_NAME.search(str(path[-1])) or _ENDS_AS_A_KEY.search(value))


def names_a_variable(value: str) -> bool:
    """As `password: DB_PASSWORD` does in a settings file. In a Secret, that would be the password."""
    return len(value) <= _LONGEST and bool(_SECRET_VARIABLE.fullmatch(value)) and not looks_random(value)


def _is_expanded(path: KeyPath, value: str) -> bool:
    """One variable in a file of settings says nothing for the rest of it."""
    if not is_reference(text := _EXPANDED.sub(_as_variable, value)):
        return False
    if is_credential(path):
        return not any(map(str.isalnum, text.replace(_AS_VARIABLE, "")))
    return not looks_random(text) and not any(
        is_credential((key,)) and is_real(key, each) and not each.startswith(("$", "/", "!"))
        for key, each in _SETTING.findall(text)
    )


def _as_variable(found: re.Match[str]) -> str:
    return found[0] if looks_random(found[0]) else _AS_VARIABLE


def _is_argos(key: str, value: str) -> bool:
    if not _ARGO.fullmatch(value):
        return False
    if _ARGO_KEY.fullmatch(key[-_LONGEST:]):
        return ":" in value or "." in value
    return bool(_ARGO_PLACE.match(value) and _ENDS_AS_A_KEY.search(value))
