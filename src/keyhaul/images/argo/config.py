"""Image Updater's own ConfigMap: registries, the commit's message and author, and its signature."""

from functools import cached_property
from typing import Any

import msgspec

from keyhaul.build.lookup import Lookup
from keyhaul.build.schema import seconds
from keyhaul.dialects.argo.installation import CONFIG_MAP, config_of
from keyhaul.dialects.argo_itself import IMAGE_UPDATER_NAME, ITSELF, chart_name
from keyhaul.dialects.helm.release import is_release
from keyhaul.dialects.helm.values import parse_values
from keyhaul.errors import InputError
from keyhaul.images.argo.annotations import TRUE
from keyhaul.images.argo.application import Family
from keyhaul.model import SECRET, Manifest, ObjectId, Unit, dig

NAME = f"{IMAGE_UPDATER_NAME}-config"
TEMPLATE = "git.commit-message-template"
_REGISTRIES = "registries.conf"
_KEY_FILE, _KEY_SECRET = "/app/ssh-keys/id_rsa", "ssh-git-creds"
_OF_CHART = {
    "gitCommitUser": "git.user",
    "gitCommitMail": "git.email",
    "gitCommitTemplate": TEMPLATE,
    "gitCommitSigningKey": "git.commit-signing-key",
    "gitCommitSigningMethod": "git.commit-signing-method",
    "gitCommitSignOff": "git.commit-sign-off",
}
_IN_COMMITS = (TEMPLATE, "git.user", "git.email")


class Registry(msgspec.Struct, frozen=True):
    prefix: str = ""
    api_url: str = ""
    credentials: str = ""
    insecure: bool = False
    ca_data: str = ""
    defaultns: str = ""
    default: bool = False


class _Registries(msgspec.Struct, frozen=True):
    registries: tuple[Registry, ...] | None = None


class Config:
    """No tenant has a say in it."""

    def __init__(self, family: Family) -> None:
        self._family = family

    @cached_property
    def _declared(self) -> tuple[Unit, Manifest] | None:
        """The ConfigMap before a release that would make it, and Argo CD's namespace before others."""
        family = self._family
        found = [
            (unit, each)
            for unit in family.units.values()
            for each in unit.manifests
            if (each.id.name == NAME and each.id.type == CONFIG_MAP) or _is_its_release(each, unit)
            if not family.is_confined(unit)
        ]
        return min(
            found,
            key=lambda each: (is_release(each[1].id), family.namespace_in(*each) != family.home),
            default=None,
        )

    @cached_property
    def _data(self) -> dict[str, Any]:
        if not self._declared:
            return config_of(self._family.scene.rendered.context, NAME)
        manifest = self._declared[1]
        path = ("spec", "values", "config") if is_release(manifest.id) else ("data",)
        written = dig(manifest.body, *path)
        # What is stored encrypted goes into no commit.
        return {
            _OF_CHART.get(key, str(key)): value
            for key, value in (written.items() if isinstance(written, dict) else ())
            if not (_OF_CHART.get(key, key) in _IN_COMMITS and manifest.mask.hides((*path, key)))
        }

    def text(self, key: str) -> str:
        return str(self._data.get(key) or "")

    @property
    def seconds(self) -> float:
        try:
            return seconds(self.text("interval"), 120) or 120
        except InputError:
            raise _faulty("interval", "it is not a duration such as 2m") from None

    @property
    def author(self) -> tuple[str, str] | None:
        name, address = self.text("git.user").strip(), self.text("git.email").strip()
        return (name or IMAGE_UPDATER_NAME, address or "noreply@argoproj.io") if name or address else None

    @property
    def signs_off(self) -> bool:
        return self.text("git.commit-sign-off").lower() in TRUE

    @cached_property
    def registries(self) -> tuple[Registry, ...]:
        written = parse_values(self.text(_REGISTRIES)) or {"registries": self._data.get("registries")}
        try:
            return msgspec.convert(written, _Registries).registries or ()
        except msgspec.ValidationError:
            raise _faulty(_REGISTRIES, "it is not a list of registries") from None

    @property
    def signing_key(self) -> bytes:
        """Its pod finds an SSH key in a Secret. Any other key was in that pod's image or volumes."""
        if not (named := self.text("git.commit-signing-key").strip()):
            return b""
        if named == _KEY_FILE and (key := self.secret(_KEY_SECRET).get("sshPrivateKey")):
            return key
        raise _faulty(
            "git.commit-signing-key",
            "it names a key that only Image Updater's pod had",
            "remove it and give the agent --git-signing-key-file, "
            f"or set it to {_KEY_FILE} and put an SSH key in the Secret {_KEY_SECRET}",
        )

    def secret(self, reference: str) -> dict[str, bytes]:
        family = self._family
        namespace, _, name = reference.rpartition("/")
        own = family.namespace_in(*self._declared) if self._declared else family.home
        object_id = ObjectId(*SECRET, namespace or own, name)
        if (entries := self._lookup.data(object_id)) is None:
            raise self._lookup.missing(object_id)
        return entries

    @property
    def _lookup(self) -> Lookup:
        return self._family.scene.lookup_for(self._declared[0] if self._declared else Unit(""))


def _is_its_release(manifest: Manifest, unit: Unit) -> bool:
    is_left_out = manifest.unsent == ITSELF and is_release(manifest.id)
    return is_left_out and chart_name(manifest, unit.manifests) == IMAGE_UPDATER_NAME


def _faulty(key: str, why: str, hint: str | None = None) -> InputError:
    return InputError(f"{key} in {NAME} cannot be used: {why}", hint=hint)
