"""The keys of a Kustomization's decryption.secretRef."""

from collections.abc import Mapping
from dataclasses import replace

from keyhaul.build.context import Context
from keyhaul.model import ObjectId
from keyhaul.secrets.keys.joined import JoinedKeyring


def with_keys_of(context: Context, secret: ObjectId, entries: Mapping[str, bytes]) -> Context:
    """Reads the same files with the Secret's keys and the operator's, and those of no other Secret."""
    operators, scope = context.synced.opener, (secret, frozenset(entries.items()))
    keyring = context.keyrings.get(scope, lambda: JoinedKeyring(operators.keyring, str(secret), entries))
    opener = replace(operators, keyring=keyring, memo=operators.memo.within(scope))
    return context.reading(context.files_of(context.files.snapshot, opener))
