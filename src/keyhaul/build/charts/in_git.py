"""A dependency in Git, as the helm-git plugin writes it: git+https://host/repository@folder?ref=v1."""

from dataclasses import replace
from urllib.parse import parse_qsl

from keyhaul.build.charts.chart import document
from keyhaul.build.context import Context
from keyhaul.build.place import Place
from keyhaul.build.sources.git import remote_base_root
from keyhaul.errors import InputError
from keyhaul.masking.feed import Feed
from keyhaul.source.refs import HEAD
from keyhaul.source.revision import WantedRevision
from keyhaul.source.snapshot import Kind
from keyhaul.source.versions import best_match
from keyhaul.yamlio.objects import scalar_text

GIT_SCHEMES = ("git+https://", "git+http://", "git+ssh://")


def chart_in_git(context: Context, parent: Place, address: str, name: str, version: str, feed: Feed) -> Place:
    """The folder itself, or one right below it. It is fetched as a remote base is."""
    location, _, query = address.removeprefix("git+").partition("?")
    scheme, _, rest = location.partition("://")
    host, _, path = rest.partition("/")
    repository, _, folder = path.partition("@")
    revision = WantedRevision(dict(parse_qsl(query.replace("+", "%2B"))).get("ref", HEAD))
    root = remote_base_root(context, f"{scheme}://{host}/{repository}", revision)
    # The address may lead back to the synced repository, whose keys the parent may not have.
    root = replace(root, files=context.files_of(root.files.snapshot, parent.files.opener))
    top = root.follow(folder.strip("/"))
    below = sorted(top.files.listing(top.path)) if top.kind is Kind.FOLDER else []
    found = {}
    for place in (top, *map(top.follow, below)):
        if place.kind is Kind.FOLDER and (file := place.follow("Chart.yaml")).kind is Kind.FILE:
            chart = document({"Chart.yaml": file.read(feed)}, "Chart.yaml")
            if chart.get("name") == name:
                found[scalar_text(chart.get("version"))] = place
    if (best := best_match(found, version)) is None:
        raise InputError(
            f"{top} has no chart {name} that matches {version or '*'}",
            hint="after the @, name the chart's folder or the one above it; packaged charts are not read",
        )
    return found[best]
