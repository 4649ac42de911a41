"""The cache gives a commit only to a login that the server has admitted."""

import pytest

from keyhaul.errors import SourceError, UnavailableError
from keyhaul.once import Once
from keyhaul.programs.cache import cache_folder
from keyhaul.source.login import Login
from keyhaul.source.remote import RemoteRepository
from keyhaul.source.revision import WantedRevision

OWNER = Login(b"robot", b"right")


def pinned(url, name, login):
    return RemoteRepository(url, WantedRevision(name), login, True, "https://synced").fetch(60, Once(), None)


@pytest.mark.parametrize("is_pinned_first", [True, False])
def test_a_pinned_commit_needs_a_login_of_its_own(repo, serve, is_pinned_first):
    commit = repo.write({"file": "private"}).commit()
    server = serve("https", ("robot", "right"))
    url = server.url("repo", login=False)
    assert pinned(url, commit if is_pinned_first else "main", OWNER).content("file") == b"private"
    assert pinned(server.url("repo"), commit, Login()).content("file") == b"private"
    for address, name, login in (
        (url, commit, Login()),
        (url, commit[:10], Login()),
        (url, commit, Login(b"robot", b"wrong")),
        (url.replace("://", "://robot:wrong@"), commit, Login()),
    ):
        with pytest.raises(SourceError, match="cannot fetch"):
            pinned(address, name, login)
    assert len(list(cache_folder().glob("git/*/repository"))) == 1


def test_an_outage_admits_only_who_was_admitted_before(repo, serve):
    commit = repo.write({"file": "private"}).commit()
    server = serve("https", ("robot", "right"))
    url = server.url("repo", login=False)
    pinned(url, commit, OWNER)
    server.fault = lambda _: 503
    assert pinned(url, commit, OWNER).content("file") == b"private"
    with pytest.raises(UnavailableError):
        pinned(server.url("repo"), commit, Login())
