"""Reads the `verify` of an OCIRepository or a chart."""

from keyhaul.build.context import Context
from keyhaul.build.lookup import Lookup
from keyhaul.build.schema import NamedObject
from keyhaul.build.sources.signed import cannot_verify
from keyhaul.build.sources.spec import SourceObject, Verification
from keyhaul.model import ObjectId
from keyhaul.secrets.stand_in import holds_stand_in
from keyhaul.source.pulled import PulledSnapshot
from keyhaul.source.remote import public_address
from keyhaul.source.signatures.commits import SignatureError
from keyhaul.source.signatures.signers import Identity, Signers

_TRUSTED_ROOT = "trusted_root.json"


class _NotAtHandError(Exception):
    """A sync would know this, and a command with no cluster or no key does not."""


def signers_of(
    context: Context, lookup: Lookup, verify: Verification | None, namespace: str, by: str
) -> Signers | None:
    """None if no signature is required, or if a preview has been warned that it cannot know whose."""
    if verify is None:
        return None
    if verify.provider != "cosign":
        raise SignatureError(
            f"{by} requires a signature of {verify.provider}, and keyhaul verifies only those of cosign",
            hint="sign it with cosign too, and set verify.provider to cosign",
        )
    try:
        if verify.secret_ref:
            return Signers(public_keys(*_secret(context, lookup, namespace, verify.secret_ref)))
        return _certified(context, lookup, verify, namespace)
    except _NotAtHandError as reason:
        cannot_verify(context, by, *reason.args)
        return None


def note_stand_in(context: Context, source: SourceObject) -> None:
    """For an OCIRepository that --source has replaced by a folder."""
    if source.spec.verify is not None:
        hint = "leave out that --source, so that the signed artifact is fetched"
        cannot_verify(context, str(source.id), "a folder stands in for its artifact", hint)


def require_of_synced(context: Context, lookup: Lookup, source: SourceObject) -> Signers | None:
    """For an OCIRepository that stands for what is synced. Gives the signers, if they were verified."""
    if not context.ask(_is_artifact):
        hint = f"give the signed artifact as SOURCE: {public_address(source.spec.url)}"
        cannot_verify(context, str(source.id), "SOURCE is not its artifact", hint)
        return None
    if signers := signers_of(context, lookup, source.spec.verify, source.id.namespace, str(source.id)):
        context.ask(_require, signers)
    return signers


def _is_artifact(context: Context) -> bool:
    return isinstance(context.synced.snapshot, PulledSnapshot)


def _require(context: Context, signers: Signers) -> None:
    snapshot = context.synced.snapshot
    assert isinstance(snapshot, PulledSnapshot)
    snapshot.require(signers)


def _certified(context: Context, lookup: Lookup, verify: Verification, namespace: str) -> Signers:
    identities = tuple(Identity(each.issuer, each.subject) for each in verify.match_oidc_identity)
    _require_open(context, "matchOIDCIdentity", [text for each in identities for text in each])
    if not verify.trusted_root_secret_ref:
        return Signers((), identities)
    secret, entries = _secret(context, lookup, namespace, verify.trusted_root_secret_ref)
    if not entries.get(_TRUSTED_ROOT):
        raise SignatureError(
            f"{secret} has no {_TRUSTED_ROOT}", hint="`cosign trusted-root create` makes one"
        )
    return Signers((), identities, entries[_TRUSTED_ROOT])


def _secret(
    context: Context, lookup: Lookup, namespace: str, reference: NamedObject
) -> tuple[ObjectId, dict[str, bytes]]:
    secret = ObjectId("", "Secret", namespace, reference.name)
    if (entries := lookup.data(secret)) is None:
        if lookup.cluster:
            raise lookup.missing(secret)
        raise _NotAtHandError(
            f"{secret} is not in the repository", "commit it; until then only a cluster has it"
        )
    _require_open(context, str(secret), [each.decode("latin-1") for each in entries.values()])
    return secret, entries


def _require_open(context: Context, what: str, texts: list[str]) -> None:
    if not context.settings.for_sync and holds_stand_in(texts):
        raise _NotAtHandError(f"no key opens {what}", "give a key that opens it, with --keys")


def public_keys(secret: ObjectId, entries: dict[str, bytes]) -> tuple[bytes, ...]:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.serialization import load_pem_public_key

    hint = (
        "put each public key there as PEM, as `cosign public-key` prints it, under a name that ends in .pub"
    )
    keys = {name: entries[name] for name in sorted(entries, key=str) if str(name).endswith(".pub")}
    if not keys:
        raise SignatureError(f"{secret} has no public key", hint=hint)
    for name, key in keys.items():
        try:
            load_pem_public_key(key)
        except (ValueError, UnsupportedAlgorithm):
            raise SignatureError(f"{name} of {secret} is not a public key", hint=hint) from None
    return tuple(dict.fromkeys(keys.values()))
