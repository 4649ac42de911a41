"""What a repository may demand of a revision: whose signature, and on which of its objects."""

import time
from dataclasses import dataclass
from enum import Enum

from keyhaul.errors import SourceError
from keyhaul.memo import Memo
from keyhaul.source.commit import CommitSnapshot
from keyhaul.source.refs import TAGS, is_short_name
from keyhaul.source.revision import WantedRevision
from keyhaul.source.signatures.commits import (
    SignatureError,
    UnsignedError,
    UnverifiableError,
    verify,
    verify_tag,
    verify_to_seals,
)
from keyhaul.source.signatures.keys import TrustedKeys

# A key expires with no change to any file.
RECHECK_SECONDS = 600.0


class Signed(Enum):
    COMMIT = "HEAD"
    TAG = "Tag"
    TAG_AND_COMMIT = "TagAndHEAD"
    TAG_OR_ELSE_COMMIT = "head"
    """Argo CD's `head`: the tag if the revision names an annotated one, and otherwise the commit."""
    HISTORY = "strict"
    """Argo CD's `strict`: such a tag, and every commit back to those that seal the history."""

    @property
    def needs_tag(self) -> bool:
        return self in (Signed.TAG, Signed.TAG_AND_COMMIT)


@dataclass(frozen=True, repr=False)
class Requirement:
    keys: TrustedKeys
    signed: Signed
    revision: WantedRevision
    """As the source names it. It says which tag is meant."""

    def enforce(self, snapshot: CommitSnapshot, memo: Memo) -> None:
        try:
            tag = self._tag_of(snapshot)
        except SourceError as error:  # a clone may lack the tags
            raise UnverifiableError(
                error.message, details=error.details, hint="fetch or push the tag"
            ) from None
        key = "signed", snapshot.version, tag, self, time.monotonic() // RECHECK_SECONDS
        memo.get(key, lambda: self._check(snapshot, tag))

    def _tag_of(self, snapshot: CommitSnapshot) -> tuple[str, str] | None:
        """The name and id of the annotated tag that must be signed, if there is one."""
        if self.signed is Signed.COMMIT:
            return None
        if (ref := self._tag_ref(snapshot)) is None:
            if self.signed.needs_tag:
                raise SignatureError(
                    f"the mode {self.signed.value} verifies a tag, and the ref names none",
                    hint="set ref.tag or ref.semver, or use the mode HEAD",
                )
            return None
        name, found = ref.removeprefix(TAGS), snapshot.mirror.object_of(ref, snapshot.version)
        if found is None:
            raise UnverifiableError(
                f"the tag {name} is not at commit {snapshot.version[:12]}", hint=f"sync --ref {ref}"
            )
        if found == snapshot.version and self.signed.needs_tag:
            raise UnsignedError(f"tag {name} is not signed", hint="make it with `git tag --sign`")
        return None if found == snapshot.version else (name, found)

    def _check(self, snapshot: CommitSnapshot, tag: tuple[str, str] | None) -> None:
        mirror, commit = snapshot.mirror, snapshot.version
        if tag:
            verify_tag(mirror, *tag, self.keys)
        if self.signed is Signed.HISTORY:
            verify_to_seals(mirror, commit, self.keys)
        elif not tag or self.signed is Signed.TAG_AND_COMMIT:
            verify(mirror, commit, self.keys, (), first_parent=False)

    def _tag_ref(self, snapshot: CommitSnapshot) -> str | None:
        mirror, name = snapshot.mirror, self.revision.name
        if snapshot.repository and (synced := snapshot.repository.ref or "").startswith(TAGS):
            return synced
        if self.revision.versions:
            name = self.revision.ref_in_range(mirror.url, mirror.refs())
        elif is_short_name(name):
            name = mirror.full_name(name)
        return name if name.startswith(TAGS) else None
