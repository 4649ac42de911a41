"""What opening a Flux source gives."""

from dataclasses import dataclass

from keyhaul.build.place import Place
from keyhaul.model import ObjectId


@dataclass(frozen=True)
class FluxSource:
    root: Place
    ignore: str | None
    not_honoured: list[str]
    suspended: ObjectId | None = None
    suspended_include: ObjectId | None = None
    chart_revision: str | None = None
    """What Flux would add to the version of the chart in an ExternalArtifact, if that can be known."""
