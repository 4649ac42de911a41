"""The options and steps that `render` and `sync` share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from keyhaul.cli.options import duration, opener_for, option, together
from keyhaul.render.context import RenderSettings
from keyhaul.render.tree import Rendered, render
from keyhaul.source.open import open_source

build_options: Callable[[Any], Any] = together(
    option("--offline", is_flag=True, help="Fetch no remote base or chart; a unit that needs one fails."),
    option(
        "--helm-releases",
        default="native",
        type=click.Choice(["native", "delegate"]),
        help="Install them with helm, or leave them to the controller in the cluster.",
    ),
    option("--no-follow", is_flag=True, help="Leave Flux and Argo CD objects to the cluster's controllers."),
    option("--manifest-generation", is_flag=True, help="Allow the commands in .flux.yaml to run."),
    option(
        "--build-timeout", default="5m", type=duration, metavar="DURATION", help="For each build or command."
    ),
)


@dataclass(frozen=True)
class RenderRequest:
    """Its fields are those of `source_options`, `key_options` and `build_options`."""

    source: str
    ref: str | None
    paths: tuple[str, ...]
    git_timeout: float
    verbose: bool
    keys: tuple[Path, ...]
    sops_ignore_mac: bool
    offline: bool
    manifest_generation: bool
    build_timeout: float
    no_follow: bool
    helm_releases: str

    @property
    def delegates_releases(self) -> bool:
        return self.no_follow or self.helm_releases == "delegate"

    @contextmanager
    def render(self) -> Iterator[Rendered]:
        """The keys stay at hand during the block, for charts and values files."""
        settings = RenderSettings(
            self.offline, self.manifest_generation, self.git_timeout, self.build_timeout
        )
        with opener_for(self.keys, self.sops_ignore_mac) as opener:
            snapshot = open_source(self.source, self.ref, git_seconds=self.git_timeout)
            yield render(snapshot, opener, self.paths, settings)
