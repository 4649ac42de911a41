"""The keys of a Kustomization's decryption.secretRef."""

from collections.abc import Mapping
from dataclasses import replace

from keyhaul.build.context import Context
from keyhaul.model import ObjectId
from keyhaul.secrets.keys.joined import JoinedKeyring
from keyhaul.secrets.opener import Opener


def with_keys_of(context: Context, secret: ObjectId, entries: Mapping[str, bytes]) -> Context:
    """Reads the same files with the Secret's keys as well, and those of no other Secret."""

    def joined(opener: Opener) -> Opener:
        scope = secret, frozenset(entries.items())
        keyring = context.keyrings.get(
            (opener.keyring, scope), lambda: JoinedKeyring(opener.keyring, str(secret), entries)
        )
        return replace(opener, keyring=keyring, memo=opener.memo.within(scope))

    return context.with_openers(joined)
