"""What a dry run saw, for a caller that wants more than the report. It all holds secrets."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from keyhaul.apply.view import Versions
from keyhaul.build.rendered import Rendered
from keyhaul.dialects.helm.inputs import Inputs
from keyhaul.dialects.helm.release import Release
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery
from keyhaul.model import Object, ObjectId
from keyhaul.releases.plan import ReleasePlan
from keyhaul.state.inventory import Entry
from keyhaul.state.report import Report
from keyhaul.tree.targets import Target


@dataclass(repr=False)
class ReleasePreview:
    inputs: Inputs
    stored: Object | None
    """Helm's record of the revision that an upgrade would replace."""
    crds: dict[ObjectId, Object]
    replaces_crds: bool
    plan: ReleasePlan | None = None
    """None if helm could not try it."""


@dataclass(repr=False)
class Preview:
    admit: Callable[[Release, Inputs], None]
    """Raises to keep helm from trying a release."""
    discovery: Discovery | None = None
    entries: dict[ObjectId, Entry] = field(default_factory=dict)
    """As the inventory had them."""
    targets: list[Target] = field(default_factory=list)
    declared: list[Release] = field(default_factory=list)
    claimed: set[ObjectId] = field(default_factory=set)
    """The objects of the whole tree, as far as pruning had to know them."""
    written: dict[ObjectId, Versions | None] = field(default_factory=dict)
    """None where the server could not say what would come of it."""
    releases: dict[ObjectId, ReleasePreview] = field(default_factory=dict)
    drifted: dict[ObjectId, dict[ObjectId, Versions]] = field(default_factory=dict)
    """By release."""
    spokes: dict[str, "SpokePreview"] = field(default_factory=dict)
    vet: Callable[[Rendered], None] = lambda _: None
    """Called with each render of a spoke."""
    look_at_spokes: Callable[[Report], Awaitable[None]] | None = None
    """Called at the end, while they are still connected."""
    public: dict[str, set[str]] | None = None
    """Set for a rollback. For each object of a release, the changed fields whose new value is no secret."""

    def for_spoke(self, name: str, client: Client) -> "Preview":
        self.spokes[name] = SpokePreview(client, Preview(self.admit, public=self.public), self.vet)
        return self.spokes[name].preview


@dataclass(repr=False)
class SpokePreview:
    client: Client
    preview: Preview
    vet: Callable[[Rendered], None]
    rendered: Rendered | None = None

    def take(self, rendered: Rendered) -> None:
        self.vet(rendered)
        self.rendered = rendered
