"""Verifies an artifact's signature with the cosign program, by the rules of Flux's source-controller."""

import json
import os
import time
from collections.abc import Iterator
from pathlib import Path

from keyhaul.activity import doing
from keyhaul.errors import KeyhaulError, UnavailableError
from keyhaul.programs.catalog import find
from keyhaul.programs.process import Finished, run
from keyhaul.programs.staging import private_folder, write_file
from keyhaul.source.signatures.commits import SignatureError
from keyhaul.source.signatures.relay import REPOSITORY, Get, relaying
from keyhaul.source.signatures.signers import Identity, Signers

_Attempt = tuple[list[str], dict[str, str]]
"""The options and the variables of one run."""

# How the operator reaches Sigstore, or names their own. Other variables could turn a check off.
_FOR_SIGSTORE = (
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "TUF_MIRROR", "TUF_ROOT_JSON"),
    *("SIGSTORE_ROOT_FILE", "SIGSTORE_REKOR_PUBLIC_KEY", "SIGSTORE_CT_LOG_PUBLIC_KEY_FILE"),
)
_NO_ROOT = "Could not fetch trusted_root.json"
_NO_SIGNATURE_STATUS = 10
_LONGEST_DETAIL = 400


def verify(name: str, digest: str, signers: Signers, get: Get, seconds: float) -> None:
    """Raises unless the manifest with this digest is signed. `name` is for messages."""
    program, complaints = find("cosign"), list[Finished]()
    deadline = time.monotonic() + seconds
    with doing("verifying a signature"), private_folder() as folder, relaying(get) as relay:
        login = {"auths": {relay.host: {"auth": relay.login.removeprefix("Basic ")}}}
        write_file(folder / "config.json", json.dumps(login).encode())
        own = dict.fromkeys(os.environ) | dict.fromkeys(("HOME", "DOCKER_CONFIG", "TMPDIR"), str(folder))
        for options, variables in _attempts(signers, folder):
            finished = run(
                [program, "verify", "--allow-http-registry", *options, f"{relay.host}/{REPOSITORY}@{digest}"],
                seconds=max(1, round(deadline - time.monotonic())),
                env=own | variables,
                cwd=folder,
                bounded=True,
            )
            if finished.status == 0:
                return
            if relay.failures:
                raise relay.failures[0]
            complaints.append(finished)
            if time.monotonic() > deadline:
                raise UnavailableError(f"cosign did not verify {name} within {seconds:g} s")
    raise _refusal(f"{name} ({digest})", signers, complaints)


def _attempts(signers: Signers, folder: Path) -> Iterator[_Attempt]:
    for key in signers.keys:
        write_file(file := folder / "key.pub", key)
        yield [f"--key={file}", "--insecure-ignore-tlog"], {}  # Flux asks no log about a key
    if signers.keys:
        return
    options, variables = [], {}
    if signers.trusted_root is None:
        variables = {name: os.environ[name] for name in _FOR_SIGSTORE if name in os.environ}
    else:
        write_file(file := folder / "trusted_root.json", signers.trusted_root)
        # The signature must bring its log entry along, so cosign asks no host that the repository chose.
        options = [f"--trusted-root={file}", "--rekor-url="]
    if not signers.identities:
        options.append("--new-bundle-format=false")  # Flux accepts no bundle unless it is told whose
    for identity in signers.identities or (Identity(),):
        # Not arguments, since they may have been encrypted.
        patterns = {
            "COSIGN_CERTIFICATE_OIDC_ISSUER_REGEXP": identity.issuer,
            "COSIGN_CERTIFICATE_IDENTITY_REGEXP": identity.subject,
        }
        yield (
            options,
            variables | {name: text.replace("\0", r"\x00") or ".*" for name, text in patterns.items()},
        )


def _refusal(what: str, signers: Signers, complaints: list[Finished]) -> KeyhaulError:
    details = list(dict.fromkeys(map(_reason, complaints)))
    if any(_NO_ROOT in line for each in complaints for line in each.complaint):
        return UnavailableError(
            f"cannot verify {what}: cosign cannot fetch Sigstore's trusted root",
            details=details,
            hint="check the network, or name a mirror in TUF_MIRROR and TUF_ROOT_JSON",
        )
    if any(each.status < 0 for each in complaints):
        return UnavailableError(f"cannot verify {what}: cosign was killed")
    if not signers.keys and not signers.identities:
        return SignatureError(
            f"{what} has no keyless signature that counts without matchOIDCIdentity",
            details=details,
            hint="name the signer in verify.matchOIDCIdentity, or its key in verify.secretRef",
        )
    if all(each.status == _NO_SIGNATURE_STATUS for each in complaints):
        return SignatureError(f"{what} is not signed", hint="sign it with cosign, or name a version that is")
    field, signer = ("secretRef", "a key") if signers.keys else ("matchOIDCIdentity", "an identity")
    return SignatureError(
        f"{what} has no valid signature by {signer} of verify.{field}",
        details=details,
        hint=f"sign it as one of those, or add its signer to verify.{field}",
    )


def _reason(finished: Finished) -> str:
    """cosign's last words, which it prints twice."""
    text = " ".join(finished.complaint).rpartition("error during command execution: ")[2]
    return "cosign: " + "".join(filter(str.isprintable, text[:_LONGEST_DETAIL]))
