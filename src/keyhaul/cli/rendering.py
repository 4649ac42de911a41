"""The options and steps that `render` and `sync` share."""

from dataclasses import dataclass
from pathlib import Path

from keyhaul.cli.options import opener_for
from keyhaul.render.tree import Rendered, render
from keyhaul.source.open import open_source


@dataclass(frozen=True)
class RenderRequest:
    """Its fields are those of `source_options` and `key_options`."""

    source: str
    ref: str | None
    paths: tuple[str, ...]
    git_timeout: float
    verbose: bool
    keys: tuple[Path, ...]
    sops_ignore_mac: bool

    def render(self) -> Rendered:
        with opener_for(self.keys, self.sops_ignore_mac) as opener:
            return render(
                open_source(self.source, self.ref, git_seconds=self.git_timeout), opener, self.paths
            )
