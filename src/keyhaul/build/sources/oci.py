"""Registries and chart repositories as Flux's source objects describe them."""

import hashlib

from keyhaul.build.context import Context
from keyhaul.build.lookup import Lookup
from keyhaul.build.place import Place
from keyhaul.build.redaction import redacting
from keyhaul.build.sources.logins import as_declared
from keyhaul.build.sources.signers import signers_of
from keyhaul.build.sources.spec import SourceObject
from keyhaul.source.archive import ArchiveSnapshot
from keyhaul.source.chart_cache import Layer
from keyhaul.source.charts import RemoteArtifact, Server
from keyhaul.source.download import basic
from keyhaul.source.pull_secret import docker_login
from keyhaul.source.remote import Use
from keyhaul.source.snapshot import Origin


def artifact_root(context: Context, lookup: Lookup, source: SourceObject) -> Place:
    with redacting(lookup.rendered.get(source.id), context.files.redactor):
        artifact = _artifact(context, lookup, source, "")
        context.wait_for(artifact, source.use)
        files = context.open(_unpacked, artifact, source.use)
        context.note_fetched(artifact, source.use)
        return Place(files, "", source.spec.url)


def _unpacked(context: Context, artifact: RemoteArtifact, use: Use) -> ArchiveSnapshot:
    archive, url = context.fetch(artifact, use), artifact.server.url
    made_from = archive.made_from if isinstance(archive, Layer) else ""

    def unpack() -> ArchiveSnapshot:
        revision = f"sha256:{hashlib.sha256(archive).hexdigest()}"
        return ArchiveSnapshot(archive, Origin(url, url, url, revision=revision, made_from=made_from))

    key = "artifact", url, archive, made_from
    return context.once(key, lambda: context.synced.opener.memo.get(key, unpack))


def pull_layer(context: Context, lookup: Lookup, source: SourceObject, usual_type: str) -> bytes:
    with redacting(lookup.rendered.get(source.id), context.files.redactor):
        return context.fetch(_artifact(context, lookup, source, usual_type), source.use)


def _artifact(context: Context, lookup: Lookup, source: SourceObject, usual_type: str) -> RemoteArtifact:
    """With no media type from the object or the caller, the first layer."""
    ref, media_type = source.spec.ref, source.spec.layer_selector.media_type or usual_type
    context.require_network(f"the artifact {Server(source.spec.url)}")
    server = server_of(context, lookup, source)
    signers = signers_of(context, lookup, source.spec.verify, source.id.namespace, str(source.id))
    return RemoteArtifact(
        server, media_type, ref.digest, ref.tag, ref.semver, ref.semver_filter, signers=signers
    )


def server_of(context: Context, lookup: Lookup, source: SourceObject) -> Server:
    spec = source.spec
    secret = source.secret(lookup, spec.secret_ref)
    tls = source.secret(lookup, spec.cert_secret_ref) or secret
    login = identity_token = None
    if ".dockerconfigjson" in secret:
        login, identity_token = docker_login(
            secret[".dockerconfigjson"], spec.url, by_path=source.kind == "OCIRepository"
        )
    if "username" in secret:
        login = basic(*(secret.get(key, b"").decode(errors="replace") for key in ("username", "password")))
    pairs = (("ca.crt", "caFile"), ("tls.crt", "certFile"), ("tls.key", "keyFile"))
    authority, certificate, key = (tls.get(new) or tls.get(old) for new, old in pairs)
    server = Server(spec.url, login, spec.insecure, authority, certificate, key, identity_token)
    return as_declared(context, lookup, source, server)
