"""One automation's edits to one revision, from what the scans have found."""

from collections.abc import Iterable
from dataclasses import dataclass

from keyhaul.errors import KeyhaulError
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


def update(automation: Automation, workspace: Workspace, scanner: Scanner) -> Update:
    """The edits are left in the workspace."""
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
        return choice.image

    changes = automation.update(workspace, wanted)
    return Update(changes, [*workspace.problems, *problems], bool(unanswered))


def shown(place: Place, image: Image) -> str:
    return MASK if place.is_secret else str(image)
