"""Charts in HTTP repositories and OCI registries."""

import hashlib
from collections.abc import Callable
from functools import partial

from keyhaul.build.charts.chart import Chart, unpack
from keyhaul.build.context import Context
from keyhaul.errors import InputError
from keyhaul.source.charts import RemoteChart, Server
from keyhaul.source.remote import Use
from keyhaul.source.signatures.signers import Signers

NamedServers = Callable[[str], Server]


def dependency_server(repository: str, named: NamedServers | None) -> Server:
    """`@name` and `alias:name` stand for a repository that is set up elsewhere."""
    if not repository.startswith(("@", "alias:")):
        return Server(repository)
    if named is None:
        raise InputError(
            f"a dependency's repository is {repository}, and only an Argo CD Application can look a name up",
            hint="write the repository's URL in Chart.yaml",
        )
    return named(repository.removeprefix("@" if repository[0] == "@" else "alias:"))


def chart_from(archive: bytes) -> Chart:
    return Chart(hashlib.sha256(archive).hexdigest(), partial(unpack, archive))


def fetch_archive(
    context: Context,
    server: Server,
    name: str,
    version: str,
    use: Use | None = None,
    signers: Signers | None = None,
    *,
    as_flux: bool = False,
) -> bytes:
    """The best version in the range. `use` is that of a source object. `signers` are for a registry."""
    if server.url.startswith("oci://"):
        context.require_network(f"the chart {str(server).rstrip('/')}/{name}".rstrip("/"))
    elif server.url.startswith(("https://", "http://")):
        context.require_network(f"the chart {name} from {server}")
    else:
        raise InputError(f"the repository of the chart {name} must start with https://, http:// or oci://")
    return context.fetch(
        RemoteChart(server, name, version, as_flux, signers=signers), use or Use(str(server))
    )
