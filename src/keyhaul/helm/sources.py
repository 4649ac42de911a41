"""Finds a release's chart through Flux's source objects."""

import json
import posixpath
from base64 import b64decode
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote

from keyhaul.errors import InputError
from keyhaul.helm.release import ChartSource
from keyhaul.helm.v2 import ChartSpec
from keyhaul.helm.values import merge_maps, parse_values
from keyhaul.model import Object, ObjectId, dig
from keyhaul.render.charts.chart import Chart
from keyhaul.render.charts.folder import read_chart
from keyhaul.render.charts.registry import CHART_LAYER
from keyhaul.render.charts.remote import Server, chart_from, fetch_archive, registry_at
from keyhaul.render.context import Context
from keyhaul.render.lookup import Lookup
from keyhaul.render.place import Place
from keyhaul.render.schema import NamedObject, Spec, read_spec
from keyhaul.render.tracing import Trace
from keyhaul.source.download import basic
from keyhaul.source.snapshot import Kind
from keyhaul.source.url import GitUrl
from keyhaul.yamlio.objects import dump_values
from keyhaul.yamlio.tree import decode

_BOOTSTRAP = ("GitRepository", "flux-system", "flux-system")


class _Reference(Spec, frozen=True):
    branch: str = ""
    tag: str = ""
    name: str = ""
    commit: str = ""
    digest: str = ""
    semver: str = ""
    semver_filter: str = ""


class _Layer(Spec, frozen=True):
    media_type: str = CHART_LAYER
    operation: str = ""


class _Source(Spec, frozen=True):
    url: str
    type: str = ""
    ref: _Reference = _Reference()
    layer_selector: _Layer = _Layer()
    secret_ref: NamedObject | None = None
    cert_secret_ref: NamedObject | None = None
    insecure: bool = False
    recurse_submodules: bool = False
    verify: Any = None


@dataclass(frozen=True)
class Located:
    chart: Chart
    read: Callable[[str], bytes | None]
    """A file by its path from the root of the source."""
    folder: str = ""
    """The chart's, from that root."""


class Sources:
    def __init__(self, context: Context, lookup: Lookup, trace: Trace) -> None:
        self._context = context
        self._lookup = lookup
        self._trace = trace
        self.not_honoured: list[str] = []

    def locate(self, wanted: ChartSource) -> Located:
        """As in Flux, valuesFiles take the place of the chart's values.yaml."""
        body = self._source_object(wanted.source)
        if body and body.get("kind") == "HelmChart":
            spec, _ = read_spec(body.get("spec"), ChartSpec)
            if spec.source_ref.kind == "HelmChart":
                raise InputError("a HelmChart cannot come from another")
            return self.locate(spec.source(self._namespace(wanted.source)))
        located = self._from_source(wanted, body)
        if not wanted.values_files:
            return located
        values: Object = {}
        for path in wanted.values_files:
            if (data := located.read(path)) is None and not wanted.ignore_missing_values_files:
                raise InputError(f"the values file {path} does not exist in the chart's source")
            values = merge_maps(values, parse_values(decode(data or b"")))
        return replace(
            located, chart=Chart.of(located.chart.members | {"values.yaml": dump_values(values).encode()})
        )

    def _source_object(self, source: ObjectId | Object) -> Object | None:
        """None stands for the revision being synced."""
        if not isinstance(source, ObjectId):
            return source
        if source[1:] == _BOOTSTRAP:
            return None
        if source.kind not in ("GitRepository", "HelmRepository", "OCIRepository", "HelmChart"):
            raise InputError(f"charts from a {source.kind or 'source with no kind'} are not supported")
        if (body := self._lookup.find(source)) is None:
            raise self._lookup.missing(source)
        return body

    @staticmethod
    def _namespace(source: ObjectId | Object) -> str:
        return source.namespace if isinstance(source, ObjectId) else str(dig(source, "metadata", "namespace"))

    def _from_source(self, wanted: ChartSource, body: Object | None) -> Located:
        if body is None:
            return self._in_git(Place(self._context.files, ""), wanted.chart)
        spec, unknown = read_spec(body.get("spec"), _Source)
        namespace, kind = self._namespace(wanted.source), body["kind"]
        self.not_honoured += [f"{path} of its {kind}" for path in unknown]
        if spec.verify:
            raise InputError(f"its {kind} has spec.verify, and keyhaul does not verify signatures")
        if kind == "GitRepository":
            return self._in_git(self._repository(spec, namespace), wanted.chart)
        server = self._server(spec, namespace)
        if kind == "HelmRepository":
            archive = fetch_archive(self._context, server, wanted.chart, wanted.version)
        else:
            archive = self._context.fetched.get(
                (server, spec.ref, spec.layer_selector), lambda: self._artifact(server, spec)
            )
        chart = chart_from(archive)
        return Located(chart, lambda path: self._from_archive(chart, path))

    def _artifact(self, server: Server, spec: _Source) -> bytes:
        registry, ref = registry_at(self._context, server), spec.ref
        reference = ref.digest or (
            registry.resolve(ref.semver, ref.semver_filter) if ref.semver else ref.tag or "latest"
        )
        return registry.archive(reference, spec.layer_selector.media_type)

    def _from_archive(self, chart: Chart, path: str) -> bytes | None:
        if (data := chart.members.get(posixpath.normpath(path))) is None:
            return None
        stored = self._context.files.opener.peel(path, data, is_pgp=False)
        return self._trace.add(self._context.open_loose(stored)).data

    def _in_git(self, root: Place, path: str) -> Located:
        def read(file: str) -> bytes | None:
            return place.read(self._trace) if (place := root.follow(file)).kind is Kind.FILE else None

        folder = root.follow(path)
        return Located(read_chart(self._context, folder, self._trace), read, folder.path)

    def _repository(self, spec: _Source, namespace: str) -> Place:
        url, origin, ref = GitUrl(spec.url), self._context.files.snapshot.origin, spec.ref
        if url.identity == origin.repository:
            return Place(self._context.files, "")
        if ref.semver and not (ref.commit or ref.name):
            raise InputError("ref.semver of a GitRepository is not supported", hint="name a tag")
        secret, address = self._secret(spec.secret_ref, namespace), spec.url
        if "password" in secret and url.scheme != "ssh":
            login = ":".join(quote(secret.get(key, b"git"), safe="") for key in ("username", "password"))
            address = str(url).replace("://", f"://{login}@", 1)
        elif secret:
            self.not_honoured.append("the secretRef of its GitRepository, which has no password")
        name = (
            ref.commit
            or ref.name
            or (f"refs/tags/{ref.tag}" if ref.tag else f"refs/heads/{ref.branch or 'master'}")
        )
        return Place(self._context.repository(address, name), "", str(url))

    def _server(self, spec: _Source, namespace: str) -> Server:
        secret = self._secret(spec.secret_ref, namespace)
        tls = self._secret(spec.cert_secret_ref, namespace) or secret
        login = (
            _docker_login(secret[".dockerconfigjson"], spec.url) if ".dockerconfigjson" in secret else None
        )
        if "username" in secret:
            login = basic(
                *(secret.get(key, b"").decode(errors="replace") for key in ("username", "password"))
            )
        pairs = (("ca.crt", "caFile"), ("tls.crt", "certFile"), ("tls.key", "keyFile"))
        authority, certificate, key = (tls.get(new) or tls.get(old) for new, old in pairs)
        return Server(spec.url, login, spec.insecure, authority, certificate, key)

    def _secret(self, reference: NamedObject | None, namespace: str) -> dict[str, bytes]:
        if reference is None:
            return {}
        secret = ObjectId("", "Secret", namespace, reference.name)
        if (data := self._lookup.data(secret)) is None:
            raise self._lookup.missing(secret)
        return data


def _docker_login(config: bytes, url: str) -> str | None:
    """Only the entry for this registry."""

    def host(address: str) -> str:
        return (
            address.rpartition("://")[2].partition("/")[0].removeprefix("index.").removeprefix("registry-1.")
        )

    with suppress(ValueError, KeyError, AttributeError, TypeError):
        for address, entry in json.loads(config)["auths"].items():
            if host(address) == host(url):
                pair = (
                    b64decode(entry["auth"]).decode().split(":", 1)
                    if entry.get("auth")
                    else (entry["username"], entry["password"])
                )
                return basic(*pair)
        return None
    raise InputError("the .dockerconfigjson of the registry's Secret is not valid")
