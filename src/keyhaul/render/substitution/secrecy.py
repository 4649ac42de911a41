"""Which parts of an object are secret after substitution."""

from collections.abc import Callable
from typing import Any

from keyhaul.errors import KeyPath
from keyhaul.redact import MASK


class Secrecy:
    """A Manifest's `is_secret`. Paths are those of the new object."""

    def __init__(self, before: Callable[[KeyPath, Any], bool]) -> None:
        self._before = before
        self.fields: set[KeyPath] = set()
        """Secret, with all that they hold."""
        self.keys: set[KeyPath] = set()
        """The paths whose last key is itself secret."""
        self.former_keys: dict[KeyPath, str] = {}

    def __call__(self, path: KeyPath, value: Any) -> bool:
        if any(path[:end] in self.fields for end in range(1, len(path) + 1)):
            return True
        return self._before(self.former(path), value)

    def former(self, path: KeyPath) -> KeyPath:
        if not self.former_keys:
            return path
        return tuple(self.former_keys.get(path[:end], step) for end, step in enumerate(path, 1))

    def shown(self, path: KeyPath) -> KeyPath:
        return tuple(MASK if path[:end] in self.keys else step for end, step in enumerate(path, 1))
