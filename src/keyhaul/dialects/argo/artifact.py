"""A source that comes as an archive: a chart of a chart repository, or an OCI artifact."""

import hashlib
from dataclasses import replace

from keyhaul.build.charts.remote import fetch_archive
from keyhaul.build.context import Context
from keyhaul.build.place import Place
from keyhaul.dialects.argo.build import ApplicationBuild
from keyhaul.dialects.argo.spec import Source
from keyhaul.source.charts import RemoteChart, Server
from keyhaul.source.content import Content, RemoteContent
from keyhaul.source.remote import Use
from keyhaul.source.snapshot import Snapshot


def is_whole(source: Source) -> bool:
    return bool(source.chart) or source.path.strip("/") in ("", ".")


def fetch_content(context: Context, build: ApplicationBuild, source: Source) -> Content:
    remote = _remote(build, source)
    if not isinstance(remote, RemoteContent):
        return Content(fetch_archive(context, remote.server, remote.name, remote.version), is_chart=True)
    context.require_network(f"the {'chart' if is_whole(source) else 'artifact'} {remote.server}".rstrip("/"))
    return Content.of(context.fetch(remote, _use(remote)))


def content_root(context: Context, build: ApplicationBuild, source: Source) -> Place:
    """After `fetch_content`."""
    remote = _remote(build, source)
    return Place(context.open(_unpacked, remote, _use(remote)), "", _address(remote))


def as_asked(server: Server, source: Source) -> Server:
    return replace(server, passes_login=bool(source.helm and source.helm.pass_credentials))


def _remote(build: ApplicationBuild, source: Source) -> RemoteChart:
    name, server = source.chart, as_asked(build.repositories.charts(source.repo_url), source)
    if not name:
        return RemoteContent(server, "", source.target_revision)
    # This form of address names the artifact itself.
    is_named = source.repo_url.startswith("oci://") and source.repo_url.rstrip("/").endswith(f"/{name}")
    return RemoteChart(server, "" if is_named else name, source.target_revision)


def _use(remote: RemoteChart) -> Use:
    return Use(str(remote.server))


def _address(remote: RemoteChart) -> str:
    return f"{str(remote.server).rstrip('/')}/{remote.name}".rstrip("/")


def _unpacked(context: Context, remote: RemoteChart, use: Use) -> Snapshot:
    fetched = context.fetch(remote, use)
    content = Content.of(fetched) if isinstance(remote, RemoteContent) else Content(fetched, is_chart=True)
    key = "content", _address(remote), remote.version, hashlib.sha256(fetched).digest()

    def unpack() -> Snapshot:
        return content.snapshot(_address(remote), remote.version)

    return context.once(key, lambda: context.synced.opener.memo.get(key, unpack))
