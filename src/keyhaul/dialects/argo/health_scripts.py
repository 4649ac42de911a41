"""Reads the health checks in Lua from argocd-cm."""

from collections.abc import Mapping
from functools import lru_cache

from keyhaul.dialects.argo.paths import glob
from keyhaul.dialects.argo.settings import SettingsError
from keyhaul.dialects.helm.values import parse_values
from keyhaul.errors import InputError
from keyhaul.model import HealthScript

_OLDER = "resource.customizations"
_HEALTH, _LIBRARIES = f"{_OLDER}.health.", f"{_OLDER}.useOpenLibs."
_BOOLEANS = dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True) | dict.fromkeys(
    ("0", "f", "F", "false", "False", "FALSE"), False
)


def health_scripts(settings: Mapping[str, str]) -> tuple[HealthScript, ...]:
    keys = (key for key in settings if key == _OLDER or key.startswith((_HEALTH, _LIBRARIES)))
    try:
        return _read(tuple((key, settings[key]) for key in sorted(keys)))
    except InputError as error:
        raise SettingsError(
            f"the health checks of argocd-cm cannot be read: {error.message}", hint="mend argocd-cm"
        ) from None


@lru_cache(maxsize=64)
def script_for(scripts: tuple[HealthScript, ...], kind: tuple[str, str]) -> HealthScript | None:
    """Of several globs that match, Argo CD takes any. The longest is likeliest to be meant."""
    name = "/".join(filter(None, kind))
    ranked = sorted(scripts, key=lambda each: (each.kinds != name, -len(each.kinds)))
    return next((each for each in ranked if glob(each.kinds, "any", braces=True)(name)), None)


@lru_cache(maxsize=4)
def _read(entries: tuple[tuple[str, str], ...]) -> tuple[HealthScript, ...]:
    found = _older_form(dict(entries).get(_OLDER, ""))
    for key, value in entries:
        if key == _OLDER:
            continue
        kinds = key.split(".", 3)[3].replace("_", "/")
        if not kinds or kinds.count("/") > 1:
            raise InputError(f"{key} does not end in GROUP_KIND or KIND")
        kinds = "*/*" if kinds == "all" else kinds
        script = found.get(kinds, HealthScript(kinds, ""))
        if key.startswith(_HEALTH):
            found[kinds] = script._replace(text=value)
        elif value in _BOOLEANS:
            found[kinds] = script._replace(has_libraries=_BOOLEANS[value])
        else:
            raise InputError(f"{key} is neither true nor false")
    scripts = tuple(each for each in found.values() if each.text)
    for each in scripts:
        glob(each.kinds, "any", braces=True)  # one that is not valid would match nothing, and open its gates
    return scripts


def _older_form(text: str) -> dict[str, HealthScript]:
    try:
        listed = parse_values(text)
    except InputError:
        raise InputError(f"{_OLDER} is not a map in YAML") from None
    found = {}
    for kinds, entry in listed.items():
        if not isinstance(entry, dict | None):
            raise InputError(f"an entry of {_OLDER} is not a map")
        fields = {str(key).lower(): value for key, value in (entry or {}).items() if value is not None}
        script, has_libraries = fields.get("health.lua", ""), fields.get("health.lua.useopenlibs", False)
        if not (isinstance(script, str) and isinstance(has_libraries, bool)):
            raise InputError(f"in {_OLDER}, health.lua must be text, and health.lua.useOpenLibs a boolean")
        found[str(kinds)] = HealthScript(str(kinds), script, has_libraries)
    return found
