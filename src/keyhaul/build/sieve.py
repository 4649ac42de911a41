"""Finds the few units that have some sort of manifest, without going through all manifests at each commit."""

from collections.abc import Callable, Sequence

from keyhaul.model import Manifest, Unit


class Sieve:
    def __init__(self, is_wanted: Callable[[Manifest], object]) -> None:
        """`is_wanted` must say the same of two manifests that are equal."""
        self._is_wanted = is_wanted
        self._seen: dict[str, tuple[list[Manifest], bool]] = {}

    def units_in(self, units: Sequence[Unit]) -> list[Unit]:
        before, self._seen, found = self._seen, {}, []
        for unit in units:
            seen = before.get(unit.name)
            if seen is None or seen[0] != unit.manifests:  # quick for the very same manifests
                seen = unit.manifests.copy(), any(map(self._is_wanted, unit.manifests))
            self._seen[unit.name] = seen
            if seen[1]:
                found.append(unit)
        return found
