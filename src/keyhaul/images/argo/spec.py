"""An ImageUpdater's spec. Annotations are read into the same shapes."""

import re
from typing import TypeVar

from msgspec.structs import asdict, replace

from keyhaul.build.schema import Spec
from keyhaul.build.selector import LabelSelector
from keyhaul.dialects.argo.paths import glob
from keyhaul.model import Object

S = TypeVar("S", bound=Spec)


class Choosing(Spec, frozen=True):
    update_strategy: str | None = None
    force_update: bool | None = None
    allow_tags: str | None = None
    ignore_tags: tuple[str, ...] | None = None
    pull_secret: str | None = None
    platforms: tuple[str, ...] | None = None


class GitConfig(Spec, frozen=True):
    repository: str | None = None
    branch: str | None = None
    write_back_target: str | None = None
    pull_request: Object | None = None


class WriteBack(Spec, frozen=True):
    method: str | None = None
    git_config: GitConfig = GitConfig()


class Verification(Spec, frozen=True):
    enabled: bool = True
    cosign_key: Object | None = None


class Names(Spec, frozen=True):
    """Of the parameters or variables that hold an image: its name and its tag, or the whole."""

    name: str = ""
    tag: str = ""
    spec: str = ""


class Targets(Spec, frozen=True):
    helm: Names | None = None
    kustomize: Names | None = None
    plugin: Names | None = None


class ImageSpec(Spec, frozen=True):
    image_name: str
    alias: str = ""
    common_update_settings: Choosing = Choosing()
    manifest_targets: Targets = Targets()
    images_verification: Verification | None = None


class Reference(Spec, frozen=True):
    name_pattern: str
    label_selectors: LabelSelector | None = None
    use_annotations: bool = False
    common_update_settings: Choosing = Choosing()
    write_back_config: WriteBack = WriteBack()
    images_verification: Verification | None = None
    images: tuple[ImageSpec, ...] = ()

    def selects(self, name: str, labels: Object) -> bool:
        selector = self.label_selectors or LabelSelector()
        return glob(self.name_pattern, "none")(name) and selector.matches(labels)

    @property
    def specificity(self) -> int:
        """Of the references that select an Application, only the highest counts."""
        score = len(re.sub(r"\[.*?]|[*?]", "", self.name_pattern))
        if selector := self.label_selectors:
            score += 10_000 + 100 * (len(selector.match_labels) + len(selector.match_expressions))
        return score + (0 if re.search(r"[*?\[\]]", self.name_pattern) else 1_000_000)


class UpdaterSpec(Spec, frozen=True):
    application_refs: tuple[Reference, ...]
    namespace: str = ""
    """Where its Applications are. Only early releases have it."""
    common_update_settings: Choosing = Choosing()
    write_back_config: WriteBack = WriteBack()
    images_verification: Verification | None = None


def over(upper: S, lower: S) -> S:
    return replace(lower, **{name: each for name, each in asdict(upper).items() if each is not None})


def resolved(reference: Reference, spec: UpdaterSpec) -> Reference:
    """Each image then has all its settings, and the reference all of its write-back."""
    choosing = over(reference.common_update_settings, spec.common_update_settings)
    verification = reference.images_verification or spec.images_verification
    own, common = reference.write_back_config, spec.write_back_config
    return replace(
        reference,
        write_back_config=WriteBack(own.method or common.method, over(own.git_config, common.git_config)),
        images=tuple(
            replace(
                each,
                common_update_settings=over(each.common_update_settings, choosing),
                images_verification=each.images_verification or verification,
            )
            for each in reference.images
        ),
    )
