"""A master key that a file is to be encrypted to, as .sops.yaml or a flag names it."""

import re
from dataclasses import dataclass
from typing import Any

from keyhaul.errors import InputError
from keyhaul.secrets.keys.provider import WrappedKey

_BECH32 = "[02-9ac-hj-np-z]"
_OTHER_AGE = re.compile(
    rf"age1[a-z0-9.+_-]+1{_BECH32}{{6,}}|ssh-(?:ed25519|rsa) +AAAA[\w+/]+=*(?:\s.*)?", re.DOTALL
)
_AZURE = re.compile(r"(https://[^/]+)/keys/([^/]+)(?:/([^/]*))?")
_VAULT = re.compile(r"(\w+://[^/]+)/v\d+/(.+)/[^/]+/([^/]+)/?")
_HUAWEI = re.compile(r"[^:]+:.+")
_LOOKS = {
    "age": r"age1.*|ssh-.*",
    "kms": r"arn:.*",
    "gcp_kms": r"projects/.+/cryptoKeys/.+",
    "hc_vault": r"\w+://[^/]+/v\d+/.*",
    "azure_kv": r"https://.*",
    "pgp": r"(?:0x)?(?:[0-9A-Fa-f] *){16,64}!?",
    "hckms": r"[a-z0-9-]+:[0-9a-f-]{36}",
}


@dataclass(frozen=True)
class Recipient:
    provider: str
    """The name of its list in a file's metadata."""
    fields: dict[str, Any]
    """What sops stores beside `enc` and `created_at`."""

    def __hash__(self) -> int:
        return hash((self.provider, self.name))

    @classmethod
    def parse(cls, provider: str, text: str, aws_profile: str = "") -> "Recipient":
        """One key as sops's flag for that provider spells it. An error never quotes it: it may be private."""
        text = text.strip()
        packed = text.replace(" ", "")
        if provider == "age":
            if not _is_age_recipient(text):
                raise _invalid("an age recipient", "age1… or an ssh-ed25519 or ssh-rsa public key")
            return cls(provider, {"recipient": text})
        if provider == "kms":
            arn, plus, role = packed.partition("+arn:")
            return cls.kms(arn, f"arn:{role}" if plus else "", {}, aws_profile)
        if provider == "azure_kv":
            if not (url := _AZURE.fullmatch(text)):
                raise _invalid("an Azure key", "https://VAULT/keys/NAME/VERSION")
            return cls(provider, {"vault_url": url[1], "name": url[2], "version": url[3] or ""})
        if provider == "hc_vault":
            if not (url := _VAULT.fullmatch(text)):
                raise _invalid("a Vault key", "https://HOST:8200/v1/ENGINE/keys/NAME")
            return cls(provider, {"vault_address": url[1], "engine_path": url[2], "key_name": url[3]})
        if provider == "hckms" and not _HUAWEI.fullmatch(text):
            raise _invalid("a Huawei key", "REGION:UUID")
        return cls(provider, {{"pgp": "fp", "gcp_kms": "resource_id", "hckms": "key_id"}[provider]: packed})

    @classmethod
    def parse_list(cls, provider: str, text: str, aws_profile: str = "") -> list["Recipient"]:
        return [cls.parse(provider, part, aws_profile) for part in text.split(",") if part.strip()]

    @classmethod
    def recognise(cls, text: str) -> "Recipient":
        """A key of any provider, told by its look."""
        for provider, look in _LOOKS.items():
            if re.fullmatch(look, text.strip(), re.DOTALL):
                return cls.parse(provider, text)
        raise _invalid(
            "a recipient",
            "an age or SSH public key, an OpenPGP fingerprint, a KMS ARN, a GCP resource ID, "
            "or the URL of an Azure or Vault key",
        )

    @classmethod
    def kms(cls, arn: str, role: str, context: dict[str, str], aws_profile: str) -> "Recipient":
        optional = {name: value for name, value in (("role", role), ("context", context)) if value}
        return cls("kms", {"arn": arn, **optional, "aws_profile": aws_profile})

    @classmethod
    def of(cls, key: WrappedKey) -> "Recipient":
        return cls(
            key.provider,
            {name: value for name, value in key.fields.items() if name not in ("enc", "created_at")},
        )

    @property
    def name(self) -> str:
        return WrappedKey(self.provider, self.fields).name

    @property
    def comparable_name(self) -> str:
        return _comparable(self.provider, self.name)

    def __str__(self) -> str:
        ways = [
            f"{way} {self.fields[way]}" for way in ("role", "aws_profile", "context") if self.fields.get(way)
        ]
        return ", ".join([f"{self.provider} {self.name.rstrip('/')}", *ways])

    def is_key_of(self, key: WrappedKey) -> bool:
        """The same master key, however it is spelled or reached."""
        if key.provider != self.provider:
            return False
        own, other = (_comparable(self.provider, name) for name in (self.name, key.name))
        if self.provider == "pgp":  # a key ID is the end of a fingerprint
            return own == other or (
                min(len(own), len(other)) >= 8 and (own.endswith(other) or other.endswith(own))
            )
        if self.provider == "azure_kv" and not self.fields["version"]:
            return other.startswith(own)
        return own == other

    def matches(self, key: WrappedKey) -> bool:
        """Also by the same role. A context or profile counts if named here, since flags can add them."""
        named = [way for way in ("context", "aws_profile") if self.fields.get(way)]
        return (
            self.is_key_of(key)
            and self.fields.get("role", "") == key.text("role")
            and all(self.fields[way] == key.fields.get(way) for way in named)
        )


def _comparable(provider: str, name: str) -> str:
    if provider == "age":
        return " ".join(name.split()[:2])  # an SSH key's comment is no part of it
    if provider == "pgp":
        return name.lower().replace(" ", "").removeprefix("0x").removesuffix("!")
    return re.sub("/+", "/", name.lower() if provider == "azure_kv" else name)


def _is_age_recipient(text: str) -> bool:
    from bech32 import bech32_decode

    return bool(_OTHER_AGE.fullmatch(text)) or (
        len(text) == 62 and text.islower() and bech32_decode(text)[0] == "age"
    )


def _invalid(what: str, form: str) -> InputError:
    return InputError(f"a key is not {what}", hint=f"write {form}, with commas between keys")
