"""Where another tool alters a value on its way, the repository says which of the two results it wants.

To correct a secret unasked is no safer than to alter it: a database may be using the altered one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

from keyhaul.build.problems import AlteredValueError
from keyhaul.errors import InputError
from keyhaul.model import Object, dig

EVERY_NAME = "*"


class Result(Enum):
    STORED = "keyhaul.dev/as-stored"
    ALTERED = "keyhaul.dev/as-altered"


class Readings(NamedTuple):
    """The two results of one value."""

    stored: Any
    altered: Any
    default: Result | None
    """None if only the user can know. ALTERED where the value is plainly in the other tool's syntax."""


@dataclass(frozen=True, repr=False)
class Choices:
    owners: tuple[Object, ...]
    """The objects whose annotations count. The first that mentions a name decides."""
    place: str
    """What an error tells the user to annotate."""
    otherwise: Result | None = None
    """In place of an error."""

    def pick(self, names: Sequence[str], readings: Readings, what: str, why: str) -> Any:
        """`names` are those of the values that make up the result, and must be chosen alike."""
        stored, altered, default = readings
        if type(stored) is type(altered) and stored == altered:
            return stored
        chosen = {self._named(name) for name in names}
        if default is not Result.ALTERED and None in chosen:
            chosen = {each or self._named(EVERY_NAME) for each in chosen}
        chosen = {each or default or self.otherwise for each in chosen}
        if chosen == {Result.STORED}:
            return stored
        if chosen == {Result.ALTERED}:
            return altered
        if None not in chosen:
            raise AlteredValueError(f"{what} make one value, so they must all be as stored or all as altered")
        listed = ", ".join(names)
        raise AlteredValueError(
            f"{what} may be in use in an altered form: {why}",
            hint=f"{self.how_to_keep(listed)}, "
            f'or with `{Result.ALTERED.value}: "{listed}"` to keep the altered form',
        )

    def asks_for_stored(self, name: str) -> bool:
        return (self._named(name) or self._named(EVERY_NAME)) is Result.STORED

    def how_to_keep(self, name: str) -> str:
        return f'annotate {self.place} with `{Result.STORED.value}: "{name}"`'

    def _named(self, name: str) -> Result | None:
        for owner in self.owners:
            found = [each for each in Result if name in _listed(owner, each)]
            if len(found) > 1:
                raise InputError(f"{name} is listed in both {found[0].value} and {found[1].value}")
            if found:
                return found[0]
        return None


def _listed(owner: Object, result: Result) -> list[str]:
    text = dig(owner, "metadata", "annotations", result.value)
    return [each.strip() for each in text.split(",")] if isinstance(text, str) else []


UNASKED = Choices((), "", Result.ALTERED)
"""For where the result only has to match the other tool's."""
