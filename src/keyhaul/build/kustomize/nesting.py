"""Bounds one build. kustomize loads a base again for each path that leads to it, so bases can multiply."""

from collections.abc import Iterator
from contextlib import contextmanager

from keyhaul import limits
from keyhaul.build.place import Place
from keyhaul.errors import LimitError


class Nesting:
    def __init__(self) -> None:
        self._depth = self._loads = 0
        self._loads_below: dict[Place, int] = {}

    @contextmanager
    def inside(self, folder: Place) -> Iterator[None]:
        if self._depth > limits.KUSTOMIZATION_DEPTH:
            raise LimitError(f"kustomizations are nested more than {limits.KUSTOMIZATION_DEPTH} deep")
        before = self._loads
        self._count(1)
        self._depth += 1
        yield
        self._depth -= 1
        self._loads_below[folder] = self._loads - before

    def again(self, folder: Place) -> None:
        self._count(self._loads_below.get(folder, 1))

    def _count(self, loads: int) -> None:
        self._loads += loads
        if self._loads > limits.KUSTOMIZATION_LOADS:
            raise LimitError(
                f"the build loads bases and components more than {limits.KUSTOMIZATION_LOADS:,} times",
                hint="a base counts once for each path that leads to it; split the build",
            )
