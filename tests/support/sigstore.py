"""Signed artifacts in a registry on loopback.

cosign itself signs with keys. For identities, `Sigstore` makes by hand what Fulcio, its certificate log
and Rekor would give a signer. cosign judges that with none of its checks turned off.
"""

import base64
import hashlib
import io
import json
import struct
import tarfile
import time
from datetime import UTC, datetime, timedelta
from urllib.parse import urljoin
from urllib.request import Request, urlopen

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from tests.support.tools import call

ISSUER = "https://issuer.example.invalid"
MANIFEST, INDEX = "application/vnd.oci.image.manifest.v1+json", "application/vnd.oci.image.index.v1+json"
_BUNDLE = "application/vnd.dev.sigstore.bundle.v0.3+json"
_IN_TOTO = "application/vnd.in-toto+json"
_NO_PASSWORD = {"COSIGN_PASSWORD": ""}


class Images:
    """One repository of a registry."""

    def __init__(self, host, name):
        self.host, self.name, self.address = host, name, f"{host}/{name}"
        self.url = f"oci://{self.address}"

    def _send(self, method, path, data=None, kind="application/octet-stream"):
        url = urljoin(f"http://{self.host}/v2/{self.name}/", path)
        with urlopen(Request(url, data, {"Content-Type": kind}, method=method), timeout=60) as answer:
            return answer.headers, answer.read()

    def blob(self, data, kind):
        place = self._send("POST", "blobs/uploads/")[0]["Location"]
        self._send("PUT", f"{place}?digest={_digest(data)}", data)
        return {"mediaType": kind, "digest": _digest(data), "size": len(data)}

    def put(self, tag, kind=MANIFEST, **fields):
        if kind == MANIFEST:
            fields.setdefault("config", self.blob(b"{}", "application/vnd.oci.image.config.v1+json"))
        data = _json({"schemaVersion": 2, "mediaType": kind, **fields})
        self._send("PUT", f"manifests/{tag or _digest(data)}", data, kind)
        return {"mediaType": kind, "digest": _digest(data), "size": len(data)}

    def manifest(self, reference):
        return json.loads(self._send("GET", f"manifests/{reference}")[1])

    def digest(self, tag):
        return _digest(self._send("GET", f"manifests/{tag}")[1])

    def push(self, tag, files):
        """As a Flux artifact. Gives its manifest's descriptor."""
        with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
            for name, text in files.items():
                (member := tarfile.TarInfo(name)).size = len(text.encode())
                archive.addfile(member, io.BytesIO(text.encode()))
        layer = self.blob(packed.getvalue(), "application/vnd.cncf.flux.content.v1.tar+gzip")
        return self.put(tag, layers=[layer])


class Key:
    def __init__(self, folder):
        call("cosign", "generate-key-pair", cwd=folder, env=_NO_PASSWORD)
        self._file, self.public = folder / "cosign.key", (folder / "cosign.pub").read_text()

    def sign(self, images, tag, *, bundle=False):
        """In a .sig tag, or as a bundle that refers to it."""
        call(
            *("cosign", "sign", "--yes", "--key", self._file, f"--new-bundle-format={str(bundle).lower()}"),
            *("--use-signing-config=false", "--tlog-upload=false", f"{images.address}@{images.digest(tag)}"),
            env=_NO_PASSWORD,
        )


class Sigstore:
    """Its certificates have expired, as they do within minutes. Only the log shows that they were valid."""

    def __init__(self, folder):
        self._folder, self._time = folder, int(time.time()) - 3600
        self._fulcio, self._ct_log, self._rekor = _new_key(), _new_key(), _new_key()
        self._name = x509.Name.from_rfc4514_string("CN=fulcio")
        authority = (
            self._draft(self._name, self._fulcio, timedelta(days=2))
            .add_extension(x509.BasicConstraints(True, None), critical=True)
            .sign(self._fulcio, hashes.SHA256())
        )
        (folder / "fulcio.pem").write_bytes(authority.public_bytes(Encoding.PEM))
        (folder / "ctfe.pub").write_bytes(_public(self._ct_log, Encoding.PEM))
        (folder / "rekor.pub").write_bytes(_public(self._rekor, Encoding.PEM))
        closed, since = "url=https://127.0.0.1:9", "start-time=2020-01-01T00:00:00Z"
        self.trusted_root = call(
            *("cosign", "trusted-root", "create", f"--fulcio={closed},certificate-chain=fulcio.pem"),
            *(f"--{log}={closed},public-key={log}.pub,{since}" for log in ("ctfe", "rekor")),
            cwd=folder,
        ).decode()

    def sign(self, images, tag, subject, *, issuer=ISSUER, bundle=False, is_logged=True):
        key, digest = _new_key(), images.digest(tag)
        certificate = self._certify(key, subject, issuer)
        (self._attach_bundle if bundle else self._attach_signature)(
            images, digest, key, certificate, is_logged
        )

    def as_public_instance(self, web):
        """Publishes the trusted root by TUF, and gives the variables that lead cosign there."""
        key = _new_key()
        public = {"public": _public(key, Encoding.PEM).decode()}
        described = {"keytype": "ecdsa", "scheme": "ecdsa-sha2-nistp256", "keyval": public}
        key_id = _sha256(_canonical(described)).hex()
        expires = f"{datetime.now(UTC) + timedelta(days=2):%Y-%m-%dT%H:%M:%SZ}"

        def role(name, **fields):
            signed = {"_type": name, "spec_version": "1.0.31", "version": 1, "expires": expires, **fields}
            signature = {"keyid": key_id, "sig": _sign(key, _canonical(signed)).hex()}
            return {f"{name}.json": json.dumps({"signed": signed, "signatures": [signature]})}

        root = self.trusted_root.encode()
        target = {"length": len(root), "hashes": {"sha256": _sha256(root).hex()}}
        names = ("root", "targets", "snapshot", "timestamp")
        roles = {name: {"keyids": [key_id], "threshold": 1} for name in names}
        web.files.write(
            role("root", consistent_snapshot=False, keys={key_id: described}, roles=roles)
            | role("targets", targets={"trusted_root.json": target})
            | role("snapshot", meta={"targets.json": {"version": 1}})
            | role("timestamp", meta={"snapshot.json": {"version": 1}})
            | {"targets/trusted_root.json": self.trusted_root}
        )
        return {"TUF_MIRROR": web.url, "TUF_ROOT_JSON": web.files.path / "root.json"}

    def _draft(self, subject, key, lifetime):
        moment = datetime.fromtimestamp(self._time, UTC)
        return x509.CertificateBuilder(
            self._name,
            subject,
            key.public_key(),
            x509.random_serial_number(),
            moment - lifetime,
            moment + lifetime,
        )

    def _certify(self, key, subject, issuer):
        draft = (
            self._draft(x509.Name([]), key, timedelta(minutes=5))
            .add_extension(x509.SubjectAlternativeName([x509.RFC822Name(subject)]), critical=True)
            .add_extension(x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.CODE_SIGNING]), critical=False)
            .add_extension(_extension("1.3.6.1.4.1.57264.1.1", issuer.encode()), critical=False)
        )
        # The log's promise to publish it, as in RFC 6962.
        unsigned, when = draft.sign(self._fulcio, hashes.SHA256()).tbs_certificate_bytes, self._time * 1000
        entry = (
            struct.pack(">BBQH", 0, 0, when, 1) + _key_id(self._fulcio) + _sized(unsigned, 3) + _sized(b"")
        )
        promise = b"\0" + _key_id(self._ct_log) + struct.pack(">QHBB", when, 0, 4, 3)
        listed = _sized(_sized(promise + _sized(_sign(self._ct_log, entry))))
        promises = _extension("1.3.6.1.4.1.11129.2.4.2", b"\x04" + _sized(listed, 1))
        return draft.add_extension(promises, critical=False).sign(self._fulcio, hashes.SHA256())

    def _log(self, kind, spec):
        """An entry, and Rekor's signature of it."""
        body = _base64(_json({"apiVersion": "0.0.1", "kind": kind, "spec": spec}))
        entry = {
            "body": body,
            "integratedTime": self._time,
            "logIndex": 0,
            "logID": _key_id(self._rekor).hex(),
        }
        return entry, _base64(_sign(self._rekor, _json(entry)))

    def _attach_signature(self, images, digest, key, certificate, is_logged):
        payload = call("cosign", "generate", f"{images.address}@{digest}")
        signature, pem = _base64(_sign(key, payload)), certificate.public_bytes(Encoding.PEM)
        signed = {"content": signature, "publicKey": {"content": _base64(pem)}}
        entry, promise = self._log("hashedrekord", {"data": {"hash": _hash(payload)}, "signature": signed})
        notes = {
            "dev.cosignproject.cosign/signature": signature,
            "dev.sigstore.cosign/certificate": pem.decode(),
        }
        if is_logged:
            notes["dev.sigstore.cosign/bundle"] = json.dumps(
                {"SignedEntryTimestamp": promise, "Payload": entry}
            )
        layer = images.blob(payload, "application/vnd.dev.cosign.simplesigning.v1+json")
        images.put(f"{digest.replace(':', '-')}.sig", layers=[layer | {"annotations": notes}])

    def _attach_bundle(self, images, digest, key, certificate, is_logged):
        statement = _json(
            {
                "_type": "https://in-toto.io/Statement/v1",
                "subject": [{"digest": {"sha256": digest.removeprefix("sha256:")}}],
                "predicateType": "https://sigstore.dev/cosign/sign/v1",
                "predicate": {},
            }
        )
        encoded = b"DSSEv1 %d %b %d %b" % (len(_IN_TOTO), _IN_TOTO.encode(), len(statement), statement)
        signature = _base64(_sign(key, encoded))
        envelope = {
            "payload": _base64(statement),
            "payloadType": _IN_TOTO,
            "signatures": [{"sig": signature}],
        }
        signed = {"signature": signature, "verifier": _base64(certificate.public_bytes(Encoding.PEM))}
        spec = {
            "envelopeHash": _hash(_json(envelope)),
            "payloadHash": _hash(statement),
            "signatures": [signed],
        }
        material = {
            "certificate": {"rawBytes": _base64(certificate.public_bytes(Encoding.DER))},
            "tlogEntries": [self._proven(*self._log("dsse", spec))] if is_logged else [],
        }
        bundle = _json({"mediaType": _BUNDLE, "verificationMaterial": material, "dsseEnvelope": envelope})
        referrer = images.put(None, layers=[images.blob(bundle, _BUNDLE)])
        images.put(digest.replace(":", "-"), INDEX, manifests=[referrer | {"artifactType": _BUNDLE}])

    def _proven(self, entry, promise):
        """As the only entry of its log."""
        top = _base64(_sha256(b"\0" + base64.b64decode(entry["body"])))
        note = f"rekor - 1\n1\n{top}\n"
        signature = _base64(_key_id(self._rekor)[:4] + _sign(self._rekor, note.encode()))
        checkpoint = {"envelope": f"{note}\n\N{EM DASH} rekor {signature}\n"}
        return {
            "logIndex": "0",
            "logId": {"keyId": _base64(_key_id(self._rekor))},
            "kindVersion": {"kind": "dsse", "version": "0.0.1"},
            "integratedTime": str(self._time),
            "inclusionPromise": {"signedEntryTimestamp": promise},
            "inclusionProof": {"logIndex": "0", "rootHash": top, "treeSize": "1", "checkpoint": checkpoint},
            "canonicalizedBody": entry["body"],
        }


def _new_key():
    return ec.generate_private_key(ec.SECP256R1())


def _public(key, encoding):
    return key.public_key().public_bytes(encoding, PublicFormat.SubjectPublicKeyInfo)


def _key_id(key):
    return _sha256(_public(key, Encoding.DER))


def _sign(key, data):
    return key.sign(data, ec.ECDSA(hashes.SHA256()))


def _extension(number, value):
    return x509.UnrecognizedExtension(x509.ObjectIdentifier(number), value)


def _sized(data, width=2):
    return len(data).to_bytes(width) + data


def _sha256(data):
    return hashlib.sha256(data).digest()


def _digest(data):
    return f"sha256:{_sha256(data).hex()}"


def _hash(data):
    return {"algorithm": "sha256", "value": _sha256(data).hex()}


def _base64(data):
    return base64.b64encode(data).decode()


def _json(value):
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def _canonical(value):
    """TUF signs line breaks unescaped."""
    return _json(value).replace(rb"\n", b"\n")
