"""The keys of a Kustomization's decryption.secretRef."""

from collections.abc import Mapping
from dataclasses import replace

from keyhaul.build.context import Context
from keyhaul.model import ObjectId
from keyhaul.secrets.keys.joined import JoinedKeyring
from keyhaul.secrets.opener import Opener


def with_keys_of(context: Context, secret: ObjectId, entries: Mapping[str, bytes]) -> Context:
    """Reads the same files with the Secret's keys and the operator's, and those of no other Secret."""
    operators, scope = context.synced.opener, (secret, frozenset(entries.items()))

    def joined() -> Opener:
        keyring = JoinedKeyring(operators.keyring, str(secret), entries)
        return replace(operators, keyring=keyring, memo=operators.memo.within(scope))

    opener = context.openers.get(scope, joined)
    return context.reading(context.files_of(context.files.snapshot, opener))
