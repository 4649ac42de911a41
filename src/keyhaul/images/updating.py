"""One automation's edits to one revision, from what the scans have found."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from keyhaul.errors import InputError, KeyhaulError
from keyhaul.images.automation import Automation
from keyhaul.images.model import Change, Image, ImageRepository, Place
from keyhaul.images.scanning import Scanner
from keyhaul.images.workspace import Workspace
from keyhaul.redact import MASK


@dataclass(frozen=True, repr=False)
class Update:
    changes: list[Change]
    problems: list[KeyhaulError]
    is_partial: bool
    """A registry has yet to answer for some image."""


def repositories_of(automations: Iterable[Automation]) -> list[ImageRepository]:
    return list(dict.fromkeys(policy.repository for each in automations for policy in each.policies))


Move = tuple[str, str, str, str]
"""A file, the last part of an image's name, and its version before and after. Dialects agree on no more."""


def move_of(file: str, old: Image, new: Image) -> Move:
    has_digests = old.tag == new.tag
    before, after = (each.digest if has_digests else each.tag for each in (old, new))
    return file, old.name.rpartition("/")[2], before, after


def update(
    automation: Automation, workspace: Workspace, scanner: Scanner, theirs: Mapping[Move, str] | None = None
) -> Update:
    """The edits are left in the workspace. It undoes none of `theirs`, which other automations have made."""
    problems: list[KeyhaulError] = []
    unanswered: list[Place] = []

    def wanted(place: Place) -> Image | None:
        if place.frozen:
            return None
        choice = scanner.choose(place.policy, place.current)
        if choice.error:
            problems.append(choice.error.at(place.file, place.line, place.policy.subject))
        elif not (choice.image or choice.passed_over or place.policy.repository.is_suspended):
            unanswered.append(place)
        elif (
            theirs
            and choice.image
            and (rival := theirs.get(move_of(place.file, choice.image, place.current)))
        ):
            error = InputError(
                f"it would undo the update that {rival} has made here, in an endless loop of commits",
                hint="leave this image to one of them",
            )
            problems.append(error.at(place.file, place.line, automation.subject))
            return None
        return choice.image

    changes = automation.update(workspace, wanted)
    return Update(changes, [*workspace.problems, *problems], bool(unanswered))


def shown(place: Place, image: Image) -> str:
    return MASK if place.is_secret else str(image)
