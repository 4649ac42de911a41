"""What `keyhaul images` finds. These are the shapes of its JSON, so fields may be added but never changed."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

from msgspec import Struct

from keyhaul.errors import KeyhaulError
from keyhaul.images.automation import Automation, Scene
from keyhaul.images.dialects import Dialects, automations_of
from keyhaul.images.model import Choice, Place
from keyhaul.images.pushing import tip_of
from keyhaul.images.scanning import Scanner
from keyhaul.images.target import Target
from keyhaul.images.updating import repositories_of, shown, update
from keyhaul.problems import Problem, storable
from keyhaul.redact import MASK
from keyhaul.source.snapshot import Snapshot

State = Literal["current", "outdated", "written", "frozen", "unknown"]


class PassedOver(Struct, kw_only=True, frozen=True):
    reason: str
    tags: int
    examples: tuple[str, ...]


class ListedImage(Struct, rename="camel", kw_only=True, frozen=True):
    state: State
    automation: str
    policy: str
    file: str
    line: int | None
    object: str | None
    current: str
    newest: str | None
    reason: str | None
    """Why it is not updated."""
    passed_over: tuple[PassedOver, ...]


class Listing(Struct, rename="camel", kw_only=True):
    ok: bool = False
    images: list[ListedImage] = []
    written: list[str] = []
    errors: list[Problem] = []


Writer = Callable[[Snapshot, dict[str, bytes]], Snapshot]
"""Takes the synced source and those of its files that have changed, and gives that source as it is then."""


def list_images(scene: Scene, write: Writer | None, *, shows_secrets: bool) -> Listing:
    rendered, listing = scene.rendered, Listing()
    automations, errors = automations_of(scene, Dialects().used_in(rendered))
    seconds, synced = rendered.context.settings.fetch_seconds, rendered.context.synced.snapshot
    scanner = Scanner(seconds)
    scanner.scan(repositories_of(automations))
    here, written = synced, set[str]()
    for automation in automations:
        try:
            target, own = automation.target, synced.repository
            is_here = _is_in(synced, target)
            if is_here and own and automation.updates_another_branch():
                is_here, target = False, replace(target, url=target.url or str(own.url))
            is_written = bool(write) and is_here and not automation.paused
            workspace = automation.open(here if is_here else tip_of(target, synced, seconds))
            places = automation.places(workspace)
            result = update(automation, workspace, scanner)
            changed = {_key(each.place) for each in result.changes}
            if write and is_written and (files := workspace.changed()):
                here = write(here, files)  # the next automation may edit the same file
                written.update(files)
        except KeyhaulError as error:
            errors.append(error.at(error.file, error.line, error.subject or automation.subject))
            continue
        errors += result.problems
        for place in places:
            state: State = ("written" if is_written else "outdated") if _key(place) in changed else "current"
            choice = scanner.choose(place.policy, place.current)
            listing.images.append(_listed(automation, place, choice, state, shows_secrets))
    listing.written = sorted(map(storable, written))
    listing.errors = list(dict.fromkeys(map(Problem.of, [*rendered.errors, *errors])))
    listing.ok = not listing.errors
    return listing


def _is_in(synced: Snapshot, target: Target) -> bool:
    """Whichever branch it names: a work tree is on that of a pull request."""
    own = synced.repository
    return target.url is None or bool(own and own.url.reference(target.url).comparable == own.url.comparable)


def _key(place: Place) -> tuple[object, ...]:
    return place.policy, place.file, place.line, place.owner, place.current


def _listed(
    automation: Automation, place: Place, choice: Choice, state: State, shows_secrets: bool
) -> ListedImage:
    reason = place.frozen or automation.paused or (choice.error and choice.error.message) or None
    if place.frozen or automation.paused:
        state = "frozen"
    elif choice.image is None:
        state, reason = "unknown", reason or "no tag is allowed"
    elif state == "current" and place.current.tag not in ("", choice.image.tag):
        state = "outdated"  # its edit was refused
    # The newest is what an encrypted place has, or is about to have.
    is_masked, newest = place.is_secret and not shows_secrets, choice.image
    if newest and place.policy.repository.is_secret and not shows_secrets:
        newest = newest._replace(name=MASK)
    return ListedImage(
        state=state,
        automation=storable(automation.subject),
        policy=storable(place.policy.subject),
        file=storable(place.file),
        line=place.line,
        object=storable(place.owner) or None,
        current=storable(str(place.current) if shows_secrets else shown(place, place.current)),
        newest=newest and (MASK if is_masked else storable(str(newest))),
        reason=reason and storable(reason),
        passed_over=tuple(
            PassedOver(reason=each.reason, tags=each.number, examples=() if is_masked else each.examples)
            for each in choice.passed_over
        ),
    )
