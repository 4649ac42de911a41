"""Reads an Application's annotations as the reference that an ImageUpdater would hold."""

from keyhaul.dialects.argo_itself import IMAGE_UPDATER
from keyhaul.errors import InputError, KeyPath
from keyhaul.images.argo.spec import (
    Choosing,
    GitConfig,
    ImageSpec,
    Names,
    Reference,
    Targets,
    UpdaterSpec,
    Verification,
    WriteBack,
    resolved,
)
from keyhaul.model import Manifest, dig

PREFIX = f"{IMAGE_UPDATER[0]}/"
TRUE = ("1", "t", "true")
_FALSE = ("0", "f", "false")


def annotation_path(name: str) -> tuple[str, ...]:
    return "metadata", "annotations", PREFIX + name


def is_annotated(application: Manifest) -> bool:
    return bool(dig(application.body, *annotation_path("image-list")))


def annotated(application: Manifest, verification: Verification | None = None) -> Reference:
    def text(name: str) -> str | None:
        value = dig(application.body, *annotation_path(name))
        if value is not None and application.mask.hides(annotation_path(name)):
            raise stored_encrypted(annotation_path(name))
        return None if value is None else str(value).strip()

    def listed(name: str) -> tuple[str, ...] | None:
        value = text(name)
        return None if value is None else tuple(filter(None, map(str.strip, value.split(","))))

    def choosing(start: str) -> Choosing:
        forced = text(f"{start}force-update")
        if forced is not None and forced.lower() not in (*TRUE, *_FALSE):
            raise InputError("it must be true or false", key_path=annotation_path(f"{start}force-update"))
        return Choosing(
            text(f"{start}update-strategy") or None,
            None if forced is None else forced.lower() in TRUE,
            text(f"{start}allow-tags") or text(f"{start}tag-match") or None,
            listed(f"{start}ignore-tags"),
            text(f"{start}pull-secret") or None,
            listed(f"{start}platforms") or None,
        )

    def image(entry: str) -> ImageSpec:
        alias, _, name = map(str.strip, entry.partition("="))
        if not name or ":" in alias:  # that = belongs to a constraint
            return ImageSpec(entry)
        start = alias.replace("/", "_") + "."
        helm = Names(*(text(f"{start}helm.image-{part}") or "" for part in ("name", "tag", "spec")))
        original = text(f"{start}kustomize.image-name")
        targets = Targets(None if helm == Names() else helm, Names(original) if original else None)
        return ImageSpec(name, alias, choosing(start), targets)

    git = GitConfig(text("git-repository") or None, text("git-branch"), text("write-back-target"))
    reference = Reference(
        application.id.name,
        common_update_settings=choosing(""),
        write_back_config=WriteBack(text("write-back-method") or None, git),
        images_verification=verification,
        images=tuple(map(image, listed("image-list") or ())),
    )
    return resolved(reference, UpdaterSpec(()))


def stored_encrypted(path: KeyPath) -> InputError:
    return InputError(
        "no image is updated: this is stored encrypted, and commits and their messages would show it",
        key_path=path,
        hint="store Image Updater's settings in the clear",
    )
