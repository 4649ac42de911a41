"""The spec.verify of a Flux GitRepository."""

from collections.abc import Hashable
from typing import Literal

from keyhaul.build.cluster import Accounts
from keyhaul.build.context import Context
from keyhaul.build.lookup import Lookup
from keyhaul.build.place import Place
from keyhaul.build.sources.signed import cannot_verify, require_signed
from keyhaul.build.sources.spec import SourceObject
from keyhaul.model import ObjectId
from keyhaul.secrets.stand_in import holds_stand_in
from keyhaul.source.signatures.commits import SignatureError
from keyhaul.source.signatures.keys import TrustedKeys
from keyhaul.source.signatures.requirement import Signed

_LEFT = "the sources whose verification is left to the tree"
_SAME = "the sources that were fetched at the commit being synced"


def verify_repository(context: Context, lookup: Lookup, source: SourceObject, root: Place) -> None:
    """The synced revision is judged once the tree is known, since its own units may declare the keys."""
    if root.files is context.synced:
        if not lookup.is_complete and not is_tenant(context.settings.accounts()):
            leave_to_the_tree(context, source.id)
            return
        if context.ask(_is_vouched, str(source.id)):
            return
    else:
        context.ask(_note_commit, source.id, context.source_of(root.files))
    if keys := keys_of(context, lookup, source):
        verify_with(context, source, root, keys)


def verify_with(context: Context, source: SourceObject, root: Place, keys: TrustedKeys) -> None:
    require_signed(context, root, keys, Signed(signed_of(source)), source.spec.ref.revision, str(source.id))


def signed_of(source: SourceObject) -> Literal["HEAD", "Tag", "TagAndHEAD"]:
    assert source.spec.verify
    return "HEAD" if (mode := source.spec.verify.mode) == "head" else mode


def keys_of(context: Context, lookup: Lookup, source: SourceObject) -> TrustedKeys | None:
    """None if a preview has to do without them."""
    secret, by = source.verify_secret, str(source.id)
    body = lookup.find(secret)
    if body is None and lookup.cluster and not context.synced.opener.stands_in:
        raise SignatureError(
            f"{by} requires a signature: {lookup.missing(secret).message}",
            hint="create it, with the public keys of those who may sign",
        )
    if body is None:
        cannot_verify(
            context, by, lookup.missing(secret).message, "commit that Secret, or use `keyhaul diff`"
        )
    elif context.synced.opener.stands_in and holds_stand_in(body):
        cannot_verify(context, by, f"no key opens {secret}", "give a key that opens it, with --keys")
    elif (keys := TrustedKeys.of_secret(lookup.data(secret) or {})).trusts_any:
        return keys
    else:
        hint = "put armoured OpenPGP keys under NAME.asc, and SSH keys under NAME.sshpub"
        raise SignatureError(f"{by} requires a signature: {secret} holds no public key", hint=hint)
    return None


def is_tenant(accounts: Accounts) -> bool:
    return any(namespace != "flux-system" for namespace, _ in accounts)


def leave_to_the_tree(context: Context, source_id: ObjectId) -> None:
    """As a question, since a kept build asks those again in each render."""
    context.ask(_note, source_id)


def left_to_the_tree(context: Context) -> frozenset[ObjectId]:
    return frozenset(context.once(_LEFT, set[ObjectId]))


def _note(context: Context, source_id: ObjectId) -> None:
    context.once(_LEFT, set[ObjectId]).add(source_id)


def is_at_synced_commit(context: Context, source_id: ObjectId) -> bool:
    return source_id in context.once(_SAME, set[ObjectId])


def _note_commit(context: Context, source_id: ObjectId, source: Hashable) -> None:
    commit = context.synced.snapshot.origin.revision
    if commit and context.revision_of(source) == commit:
        context.once(_SAME, set[ObjectId]).add(source_id)


def _is_vouched(context: Context, source: str) -> bool:
    repository = context.synced.snapshot.repository
    return repository is not None and source in repository.vouched
