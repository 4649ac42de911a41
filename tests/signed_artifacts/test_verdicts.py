"""What the real cosign accepts and refuses, as keyhaul runs it."""

import base64
import ipaddress
import re
import ssl
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from keyhaul.errors import SourceError, UnavailableError
from keyhaul.once import Once
from keyhaul.source.archive import unpacked
from keyhaul.source.charts import RemoteArtifact, Server
from keyhaul.source.download import basic
from keyhaul.source.remote import fetch
from keyhaul.source.signatures.commits import SignatureError
from keyhaul.source.signatures.relay import relaying
from keyhaul.source.signatures.signers import Identity, Signers
from tests.support.relay import running
from tests.support.sigstore import INDEX, ISSUER, Sigstore

either_format = pytest.mark.parametrize("bundle", [False, True], ids=["tag", "bundle"])
RELEASER = Identity(f"^{re.escape(ISSUER)}$", r"^release@example\.invalid$")
PASSWORD = "canary-registry-password"


def by(*keys):
    return Signers(tuple(key.public.encode() for key in keys))


def certified(sigstore, *identities):
    return Signers((), identities, sigstore.trusted_root.encode())


def pull(server, signers, **ref):
    """The text of the artifact's one file."""
    server = server if isinstance(server, Server) else Server(server.url, insecure=True)
    archive, error = fetch(RemoteArtifact(server, "", signers=signers, **ref), 60, Once())
    if error:
        raise error
    return dict(unpacked(archive, "it"))["word"].decode()


def push(images, tag, word=None):
    return images.push(tag, {"word": word or tag})


@contextmanager
def front(images, intercept=lambda _: None, tls=None):
    """Passes requests on to the registry, unless `intercept` gives another path or a status."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            wanted = intercept(self) or self.path
            status, kind, body = wanted, "text/plain", b""
            if isinstance(wanted, str):
                try:
                    answer = urlopen(f"http://{images.host}{wanted}", timeout=60)
                except HTTPError as refusal:
                    answer = refusal
                with answer:
                    status, kind, body = answer.status, answer.headers["Content-Type"], answer.read()
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("WWW-Authenticate", 'Basic realm="test"')
            self.send_header("Retry-After", "0")
            with suppress(OSError):  # the client may have given up
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.url = f"oci://127.0.0.1:{server.server_port}/{images.name}"
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    with running(server):
        yield server


@either_format
def test_any_one_of_the_keys_is_enough_and_no_other_is(images, ours, theirs, bundle):
    push(images, "latest")
    with pytest.raises(SignatureError, match=r"team/app:latest \(sha256:\w+\) is not signed"):
        pull(images, by(ours))
    ours.sign(images, "latest", bundle=bundle)
    assert pull(images, by(ours)) == pull(images, by(theirs, ours)) == "latest"
    with pytest.raises(SignatureError, match="no valid signature by a key"):
        pull(images, by(theirs))


@either_format
def test_the_signature_of_another_artifact_does_not_count(images, ours, bundle):
    signed, other = (push(images, tag)["digest"].replace(":", "-") for tag in ("signed", "other"))
    ours.sign(images, "signed", bundle=bundle)
    suffix = "" if bundle else ".sig"
    copied = images.manifest(signed + suffix)
    images.put(other + suffix, copied["mediaType"], **copied)
    with pytest.raises(SignatureError, match="no valid signature"):
        pull(images, by(ours), tag="other")


@either_format
def test_an_identity_needs_its_issuer_and_its_subject(images, sigstore, bundle):
    push(images, "latest")
    sigstore.sign(images, "latest", "release@example.invalid", bundle=bundle)
    other_subject, other_issuer = RELEASER._replace(subject="^intern@"), RELEASER._replace(issuer="elsewhere")
    for identities in ([RELEASER], [other_subject, RELEASER], [Identity("", "lease@ex")]):
        assert pull(images, certified(sigstore, *identities)) == "latest"
    for identities in ([other_subject, other_issuer], [Identity("(", "\0")]):
        with pytest.raises(SignatureError, match="no valid signature by an identity"):
            pull(images, certified(sigstore, *identities))


@either_format
def test_an_identity_needs_the_trusted_authority_and_its_log(images, sigstore, bundle, tmp_path, monkeypatch):
    monkeypatch.setenv("COSIGN_INSECURE_IGNORE_TLOG", "true")
    for tag, signer, is_logged in (("foreign", Sigstore(tmp_path), True), ("unlogged", sigstore, False)):
        push(images, tag)
        signer.sign(images, tag, "release@example.invalid", bundle=bundle, is_logged=is_logged)
        with pytest.raises(SignatureError, match="no valid signature") as refused:
            pull(images, certified(sigstore, RELEASER), tag=tag)
        assert is_logged or re.search("rekor client|log entries", refused.value.details[0])


def test_with_no_identity_a_tag_of_anyone_certified_counts_and_no_bundle(images, sigstore, ours):
    for tag in ("tag", "bundle", "key"):
        push(images, tag)
    sigstore.sign(images, "tag", "anyone@example.invalid")
    sigstore.sign(images, "bundle", "anyone@example.invalid", bundle=True)
    ours.sign(images, "key")
    assert pull(images, certified(sigstore), tag="tag") == "tag"
    for tag in ("bundle", "key"):
        with pytest.raises(SignatureError, match="without matchOIDCIdentity"):
            pull(images, certified(sigstore), tag=tag)


@either_format
def test_the_usual_trusted_root_comes_by_tuf(images, sigstore, bundle, web, home, monkeypatch):
    push(images, "latest")
    sigstore.sign(images, "latest", "release@example.invalid", bundle=bundle)
    for name, value in sigstore.as_public_instance(web).items():
        monkeypatch.setenv(name, str(value))
    web.login = "that nobody has"
    with pytest.raises(UnavailableError, match="cannot fetch Sigstore's trusted root"):
        pull(images, Signers((), (RELEASER,)))
    web.login = None
    assert pull(images, Signers((), (RELEASER,))) == "latest"
    with pytest.raises(SignatureError):
        pull(images, Signers((), (Identity("", "^intern@"),)))
    assert [each.name for each in home.iterdir()] == [".cache"]


def test_a_range_does_not_fall_back_to_an_older_signed_version(images, ours):
    push(images, "1.0.0")
    ours.sign(images, "1.0.0")
    assert pull(images, by(ours), versions="1.x") == "1.0.0"
    unsigned = push(images, "1.1.0")["digest"]
    for ref in ({"versions": "1.x"}, {"digest": unsigned}):
        with pytest.raises(SignatureError, match=unsigned):
            pull(images, by(ours), **ref)


def test_an_index_must_itself_be_signed(images, ours):
    images.put("latest", INDEX, manifests=[push(images, "inner")])
    ours.sign(images, "inner")
    with pytest.raises(SignatureError, match="is not signed"):
        pull(images, by(ours))
    ours.sign(images, "latest")
    assert pull(images, by(ours)) == "inner"


def test_a_tag_that_moves_meanwhile_gives_what_was_verified(images, ours):
    push(images, "latest", "signed")
    ours.sign(images, "latest")

    def move(request):
        if not request.path.endswith("/latest"):
            push(images, "latest", "unsigned")

    with front(images, move) as moving:
        assert pull(moving, by(ours)) == "signed"
        with pytest.raises(SignatureError):
            pull(moving, by(ours))


def test_the_cache_vouches_for_nothing(images, ours, theirs):
    digest, is_down = push(images, "1.0.0")["digest"], False
    theirs.sign(images, "1.0.0")
    with front(images, lambda _: 503 if is_down else None) as flaky:
        for ref in ({"tag": "1.0.0"}, {"digest": digest}):
            is_down = False
            assert pull(flaky, None, **ref) == pull(flaky, by(theirs), **ref) == "1.0.0"
            with pytest.raises(SignatureError):
                pull(flaky, by(ours), **ref)
            is_down = True
            remote = RemoteArtifact(Server(flaky.url, insecure=True), "", signers=by(ours), **ref)
            assert fetch(remote, 60, Once()).value is None


@pytest.mark.parametrize(("status", "failure"), [(503, UnavailableError), (403, SourceError)])
def test_a_signature_that_cannot_be_fetched_is_not_called_missing(images, ours, status, failure):
    push(images, "latest")
    ours.sign(images, "latest")
    with (
        front(images, lambda request: status if request.path.endswith(".sig") else None) as flaky,
        pytest.raises(failure, match=f"answered {status}"),
    ):
        pull(flaky, by(ours))


def test_a_registry_that_stalls_over_a_signature_is_an_outage(images, ours):
    push(images, "latest")
    over = threading.Event()

    def stall(request):
        if "/referrers/" in request.path:
            over.wait(60)

    with front(images, stall) as slow:
        archive, error = fetch(
            RemoteArtifact(Server(slow.url, insecure=True), "", signers=by(ours)), 2, Once()
        )
        over.set()
    assert archive is None
    assert isinstance(error, UnavailableError)


def test_a_bundle_is_found_by_the_referrers_api(images, ours):
    push(images, "latest")
    ours.sign(images, "latest", bundle=True)

    def as_api(request):
        if "/manifests/sha256-" in request.path:
            return 404
        return request.path.replace("/referrers/sha256:", "/manifests/sha256-")

    with front(images, as_api) as modern:
        assert pull(modern, by(ours)) == "latest"


def test_a_signature_cannot_send_cosign_to_another_server(images, ours, web):
    tag = push(images, "latest")["digest"].replace(":", "-") + ".sig"
    ours.sign(images, "latest")
    (layer,) = images.manifest(tag)["layers"]
    images.put(tag, layers=[layer | {"digest": "sha256:" + "0" * 64, "urls": [f"{web.url}/payload"]}])
    with pytest.raises(SourceError, match="outside the registry"):
        pull(images, by(ours))
    assert not web.asked


def test_the_relay_serves_nobody_but_cosign():
    asked = []
    with relaying(lambda *request: asked.append(request)) as relay, pytest.raises(HTTPError) as refused:
        urlopen(f"http://{relay.host}/v2/artifact/blobs/sha256:{'0' * 64}", timeout=60)
    with refused.value:
        assert (refused.value.status, asked) == (401, [])


def own_certificate(file):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, day = x509.Name.from_rfc4514_string("CN=registry"), timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False
        )
        .sign(key, hashes.SHA256())
        .public_bytes(Encoding.PEM)
    )
    file.write_bytes(certificate + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    return certificate


@either_format
def test_a_private_registry_works_and_cosign_gets_no_credential(
    images, ours, bundle, client_authority, verifications, tmp_path, home, monkeypatch
):
    push(images, "latest")
    ours.sign(images, "latest", bundle=bundle)
    authority, login, given = own_certificate(tmp_path / "server.pem"), basic("user", PASSWORD), set()
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=client_authority.file)
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_cert_chain(tmp_path / "server.pem")

    def guard(request):
        given.add(request.headers["Authorization"])
        return None if request.headers["Authorization"] == login else 401

    with front(images, guard, tls) as private:
        own = base64.b64encode(b"operator:own").decode()
        (home / "config.json").write_text(
            f'{{"auths": {{"127.0.0.1:{private.server_port}": {{"auth": "{own}"}}}}}}'
        )
        monkeypatch.setenv("DOCKER_CONFIG", str(home))
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", PASSWORD)
        server = Server(private.url, login, False, authority, *client_authority.issue("CN=keyhaul"))
        assert pull(server, by(ours)) == "latest"
    assert given == {None, login}
    (run,) = verifications()
    assert not [each for each in (PASSWORD, login.split()[1], str(home)) if each in run]
