"""Every way from a unit to one file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from keyhaul import limits
from keyhaul.build.kustomize.references import kustomization_in
from keyhaul.build.place import Place
from keyhaul.model import Unit
from keyhaul.problems import storable
from keyhaul.review.explain.links import Link, kustomization_links
from keyhaul.review.explain.result import ChainStep, FileUse
from keyhaul.review.explain.starts import Start
from keyhaul.secrets.files import Files
from keyhaul.source.snapshot import Kind
from keyhaul.tree.graph import OF_THE_HUB


@dataclass(frozen=True)
class Route:
    start: Start
    links: tuple[Link, ...]


class Routes:
    def __init__(self, files: Files, starts: Sequence[Start], units: Sequence[Unit]) -> None:
        self.files, self.starts, self.units = files, starts, {unit.name: unit for unit in units}
        self._links: dict[str, list[Link]] = {}

    def to(self, file: str, starts: Sequence[Start] = ()) -> Iterator[Route]:
        dead_ends: set[str] = set()  # overlays that share bases would otherwise be walked exponentially often

        def through(links: Sequence[Link], above: tuple[str, ...]) -> Iterator[tuple[Link, ...]]:
            for link in dict.fromkeys(links):
                if self.file_of(link) == file:
                    yield (link,)
                elif link.path not in dead_ends and link.path not in above:
                    is_dead = True
                    deeper = self.links_of(link.path) if len(above) <= limits.KUSTOMIZATION_DEPTH else []
                    for rest in through(deeper, (*above, link.path)):
                        is_dead = False
                        yield link, *rest
                    if is_dead:
                        dead_ends.add(link.path)

        return (Route(start, links) for start in starts or self.starts for links in through(start.links, ()))

    def links_of(self, path: str) -> list[Link]:
        if path not in self._links:
            place = Place(self.files, path)
            self._links[path] = kustomization_links(place) if place.kind is Kind.FOLDER else []
        return self._links[path]

    def file_of(self, link: Link) -> str:
        is_folder = self.files.kind(link.path) is Kind.FOLDER
        return (is_folder and kustomization_in(self.files, link.path)) or link.path

    def lineage(self, unit: Unit) -> list[Unit]:
        """From its path down to itself."""
        return [*self.lineage(self.units[unit.parent]), unit] if unit.parent else [unit]

    def steps(self, route: Route) -> tuple[ChainStep, ...]:
        named = [
            (unit.name.removeprefix(OF_THE_HUB), unit.declared_by) for unit in self.lineage(route.start.unit)
        ]
        if release := route.start.release:
            named.append((str(release.id), release.manifest))
        steps = [
            ChainStep(storable(name), FileUse.UNIT, storable(by.place) if by else None) for name, by in named
        ]
        for link in route.links:
            between = FileUse.RESOURCE if link.use is FileUse.IMPORT else FileUse.CONFIGURATION
            steps += [ChainStep(storable(link.through), between)] if link.through else []
            steps.append(ChainStep(storable(self.file_of(link)), link.use))
        return tuple(steps)
