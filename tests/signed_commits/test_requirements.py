"""The modes that Argo CD's projects ask for."""

import pytest

from keyhaul.memo import NoMemo
from keyhaul.source.open import open_source
from keyhaul.source.revision import WantedRevision
from keyhaul.source.signatures.commits import SignatureError
from keyhaul.source.signatures.keys import TrustedKeys
from keyhaul.source.signatures.requirement import Requirement, Signed


@pytest.fixture
def enforce(repo, signers):
    """Both keys are known, and only ann's is allowed."""
    known = [signers[name].public.encode() for name in ("ann", "bob")]
    keys = TrustedKeys.of_pgp(known, [signers["ann"].key_id.lower()])

    def run(signed, name="main"):
        Requirement(keys, signed, WantedRevision(name)).enforce(open_source(repo.url, name), NoMemo())

    return run


def test_an_annotated_tag_takes_the_place_of_its_commit(repo, signers, enforce):
    signers["bob"].commit(repo)
    repo.git("tag", "light")
    signers["ann"].tag(repo, "signed")
    enforce(Signed.TAG_OR_ELSE_COMMIT, "signed")
    for name in ("main", "light"):
        with pytest.raises(SignatureError, match="not among those allowed"):
            enforce(Signed.TAG_OR_ELSE_COMMIT, name)
    signers["ann"].commit(repo)
    enforce(Signed.TAG_OR_ELSE_COMMIT)


def test_only_a_trusted_seal_ends_the_history(repo, signers, enforce):
    unsigned, seal = repo.commit(), "Reviewed\n\nArgocd-gpg-seal: all of it"
    signers["ann"].commit(repo)
    with pytest.raises(SignatureError, match=f"{unsigned[:12]} is not signed"):
        enforce(Signed.HISTORY)
    signers["bob"].commit(repo, seal)
    signers["ann"].commit(repo)
    with pytest.raises(SignatureError, match="not among those allowed"):
        enforce(Signed.HISTORY)
    signers["ann"].commit(repo, seal)
    signers["ann"].commit(repo)
    enforce(Signed.HISTORY)
