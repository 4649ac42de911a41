"""Key services. Each has a package, which is imported with its library when a file first names it.

Every field of an entry comes from the repository, and is checked before it shapes a request. What a
service or a library says may quote a credential, so errors repeat only codes and names.
"""

import base64
import importlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from keyhaul.errors import KeyhaulError
from keyhaul.secrets.keys.keyfiles import KeyFile
from keyhaul.secrets.keys.provider import Cause, KeyMissError, Unwrapped, WrappedKey
from keyhaul.secrets.keys.services.quiet import quieten_libraries
from keyhaul.secrets.keys.trace import step
from keyhaul.yamlio.objects import load_yaml

CALLS_AT_ONCE = 32
_EXTRAS = {"kms": "aws", "gcp_kms": "gcp", "azure_kv": "azure", "hc_vault": "vault"}
"""Each is also the name of the package."""


@dataclass(frozen=True)
class Setting:
    given: KeyFile | None
    """The service's entry in a Flux key Secret."""
    seconds: float
    warn: Callable[[KeyhaulError], None]


@dataclass(frozen=True)
class ServiceRoute:
    """What is up or down as one: an endpoint, and the way to a credential for it."""

    name: str
    identity: tuple[str, ...] = ()


class Service(Protocol):
    """The methods raise KeyMissError, and are called from many threads."""

    def route(self, key: WrappedKey) -> ServiceRoute:
        """Checks the entry, with no I/O."""

    def unwrap(self, key: WrappedKey) -> Unwrapped:
        """Makes one attempt. The caller retries."""

    def wrap(self, key: WrappedKey, secret: bytes) -> dict[str, str]:
        """One attempt too. Gives `enc`, and any other field that had to be looked up."""


def load_service(provider: str, setting: Setting) -> Service:
    if not (extra := _EXTRAS.get(provider)):
        known_as = " (Huawei Cloud KMS)" * (provider == "hckms")
        raise KeyMissError(f"keyhaul does not support {provider} keys{known_as}", cause=Cause.UNSUPPORTED)
    service: Service = load_module(extra, f"{provider} keys").connect(setting)
    return service


def load_module(module: str, purpose: str) -> Any:
    """A service's package, or a module in it."""
    extra = module.partition(".")[0]
    quieten_libraries()
    try:
        with step(f"the {extra} library to load"):
            return importlib.import_module(f"{__name__}.{module}")
    except ImportError:
        raise KeyMissError(
            f"the library for {purpose} is not installed",
            f"pip install 'keyhaul[{extra}]'",
            Cause.MISSING_LIBRARY,
        ) from None


def checked(key: WrappedKey, field: str, pattern: str, what: str) -> re.Match[str]:
    if match := re.fullmatch(pattern, key.text(field), re.ASCII):
        return match
    raise KeyMissError(f"its {field} is not {what}", "restore the file from Git", Cause.DAMAGED)


def ciphertext(key: WrappedKey) -> bytes:
    """Of either base64 alphabet, padded or not."""
    text = checked(key, "enc", r"([\w+/-]{2,16384})={0,2}", "base64")[1]
    try:
        return base64.urlsafe_b64decode(text + "==")
    except ValueError:
        raise KeyMissError("its enc is not base64", "restore the file from Git", Cause.DAMAGED) from None


def code_word(code: object) -> str:
    return (
        code if isinstance(code, str) and re.fullmatch(r"[A-Za-z][A-Za-z_.]{0,47}\d{0,3}", code) else "error"
    )


def settings_in(file: KeyFile) -> dict[str, Any]:
    """A credential entry, in YAML or JSON. PowerShell saves the output of `az` as UTF-16."""
    encoding = "utf-16" if file.data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    try:
        document = next(iter(load_yaml(file.data.decode(encoding).encode())), None)
    except (KeyhaulError, ValueError):
        document = None
    if not isinstance(document, dict):
        raise KeyMissError(f"{file.origin} is not a YAML or JSON map", cause=Cause.BAD_CREDENTIALS)
    return document
