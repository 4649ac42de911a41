"""Registries and chart repositories as Flux's source objects describe them."""

import hashlib

from keyhaul.build.charts.remote import Server, registry_at
from keyhaul.build.context import Context
from keyhaul.build.lookup import Lookup
from keyhaul.build.place import Place
from keyhaul.build.redaction import redacting
from keyhaul.build.sources.pull_secret import docker_login
from keyhaul.build.sources.spec import SourceObject
from keyhaul.source.archive import ArchiveSnapshot
from keyhaul.source.download import basic
from keyhaul.source.snapshot import Origin


def artifact_root(context: Context, lookup: Lookup, source: SourceObject) -> Place:
    archive, url = pull_layer(context, lookup, source), source.spec.url
    origin = Origin(url, url, url, revision=f"sha256:{hashlib.sha256(archive).hexdigest()}")
    return Place(context.other_source(origin, lambda: ArchiveSnapshot(archive, origin)), "", url)


def pull_layer(context: Context, lookup: Lookup, source: SourceObject, usual_type: str = "") -> bytes:
    """With no media type from the object or the caller, the first layer."""
    ref, media_type = source.spec.ref, source.spec.layer_selector.media_type or usual_type

    def pull(server: Server) -> bytes:
        registry = registry_at(context, server)
        reference = ref.digest or (
            registry.newest(ref.semver, ref.semver_filter) if ref.semver else ref.tag or "latest"
        )
        return registry.archive(reference, media_type)

    with redacting(lookup.rendered.get(source.id), context.files.redactor):
        context.require_network(f"the artifact {Server(source.spec.url)}")
        server = server_of(lookup, source)
        return context.fetched.get((server, ref, media_type), lambda: pull(server))


def server_of(lookup: Lookup, source: SourceObject) -> Server:
    spec = source.spec
    secret = source.secret(lookup, spec.secret_ref)
    tls = source.secret(lookup, spec.cert_secret_ref) or secret
    login = None
    if ".dockerconfigjson" in secret:
        login = docker_login(secret[".dockerconfigjson"], spec.url, by_path=source.kind == "OCIRepository")
    if "username" in secret:
        login = basic(*(secret.get(key, b"").decode(errors="replace") for key in ("username", "password")))
    pairs = (("ca.crt", "caFile"), ("tls.crt", "certFile"), ("tls.key", "keyFile"))
    authority, certificate, key = (tls.get(new) or tls.get(old) for new, old in pairs)
    return Server(spec.url, login, spec.insecure, authority, certificate, key, lookup.rendered.get(source.id))
