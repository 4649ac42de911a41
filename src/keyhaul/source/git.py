"""A bare copy of a remote repository in the cache, driven through the `git` program."""

import hashlib
import os
import re
import shlex
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

from keyhaul.activity import ShownPlace, doing
from keyhaul.errors import KeyhaulError, SourceError, UnavailableError
from keyhaul.memo import forgettable_cache
from keyhaul.programs.cache import cache_folder, exclusive
from keyhaul.programs.process import Environment, Finished, run
from keyhaul.source.cache import mark_used
from keyhaul.source.login import Login, Settings, Variables, for_known_hosts_only
from keyhaul.source.netrc import without_default_login
from keyhaul.source.proxy import Proxy
from keyhaul.source.refs import BRANCHES, COMMIT, HEAD, TAGS, Refs, is_full_commit, is_short_name
from keyhaul.source.url import GitUrl

# Inside a Git hook these name the user's repository, not ours.
NO_AMBIENT_REPOSITORY: Environment = dict.fromkeys(
    (
        *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_NAMESPACE"),
        *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_QUARANTINE_PATH"),
    )
)
_NEVER_PROMPT: Environment = {
    "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never",
    "SSH_ASKPASS_REQUIRE": "never",
    "SSH_ASKPASS": None,
    "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh",
    "LC_ALL": "C",
}
# Within one machine, packing loose objects tightly takes longer than copying them. Packed ones stay so.
_UNPACKED = "--upload-pack=git -c pack.window=0 -c pack.compression=0 upload-pack"
_TIDY_SECONDS = 600
_REF = re.compile(r"[^\s:*?\[\\^~+-][^\s:*?\[\\^~]*")
_REFUSED = r"Host key|Permission denied \(|read Username|Authentication failed|error: 40[13]|certificate"
_SECRET_HINT = "check the credentials, known_hosts and ca.crt in the repository's Secret"
_APP_REFUSED = r"read Username|Authentication failed|error: 40[13]|not found"
_APP_HINT = "check the URL, and that the GitHub App is installed on the repository and may read its contents"
_PROXY_REFUSED = (
    r"(?:response|code|error:) 407|rejected by the SOCKS5|No authentication method|refuses the login"
)
_PROXY_HINT = "check the username and password in the Secret of proxySecretRef"
_FAILURES = [
    (
        r"couldn't find remote ref|not our ref|invalid refspec",
        "check the branch, tag or commit given with --ref",
    ),
    (r"dubious ownership", "another user owns the repository; name it in git's safe.directory setting"),
    (r"Host key verification failed", "add the server's host key to known_hosts"),
    (
        r"Permission denied \(",
        "load an SSH key that the server accepts into ssh-agent, or set GIT_SSH_COMMAND",
    ),
    (r"could not read Username|Authentication failed|error: 40[13]", "set up a Git credential helper"),
    (r"does not appear to be a git repository|not found", "check the URL"),
    (r"certificate", "name the server's certificate authority in GIT_SSL_CAINFO"),
]


class TreeEntry(NamedTuple):
    mode: str
    id: str
    size: int
    path: str


class TreeDifference(NamedTuple):
    entry: TreeEntry
    """As the newer commit has it, with no size."""
    is_edit: bool
    """Both commits have the path."""


class Mirror:
    def __init__(
        self,
        url: GitUrl,
        *,
        seconds: float,
        chosen_by_repository: bool = False,
        login: Login | None = None,
        listed: Refs | None = None,
        tips_only: bool = False,
    ) -> None:
        """`chosen_by_repository` marks a server that the operator did not name. `listed` has its refs.

        With `tips_only` it is another copy, which holds no history.
        """
        self.url = url
        self._place = ShownPlace(str(url), "a repository")
        self.listed = listed
        self._seconds = seconds
        self._login = login or Login()
        self._chosen_by_repository = chosen_by_repository
        self._tips_only = tips_only
        key = os.fsencode(f"{url}\0tips" if tips_only else str(url))
        if self._login.proxy:  # it may reach, or be, a server that others do not
            key += _name_of(self._login.proxy)
        self._folder = cache_folder() / "git" / hashlib.sha256(key).hexdigest()[:32]

    def fetch(self, ref: str | None) -> str:
        """Brings in what is new and returns the commit that `ref` names."""
        if ref is not None and not _REF.fullmatch(ref):
            raise SourceError(f"{ref!r} is not the name of a branch, tag or commit")
        ref = self.full_name(ref or HEAD)
        with doing("fetching", place=self._place), self._in_use(mends_damage=True):
            try:
                return self._cached(ref) or self._fetch(ref)
            except KeyhaulError:
                # git words the failures of a damaged cache in too many ways to tell them by their text.
                if self.git("fsck", "--connectivity-only", "--no-dangling").status == 0:
                    raise
            self._start_empty()
            return self._fetch(ref)

    def full_name(self, ref: str) -> str:
        """Of a branch or a tag. Anything else, such as a commit, stays as it is."""
        if not is_short_name(ref):
            return ref
        return self.refs(ref).full_name(ref) or ref

    def refs(self, wanted: str = "the branches and tags") -> Refs:
        """The server is asked once. `wanted` is for the message of a failure."""
        if self.listed is None:
            patterns = (HEAD, f"{BRANCHES}*", f"{TAGS}*")
            with doing("fetching", place=self._place), self._in_use():
                listed = self._online("ls-remote", "--symref", "--", str(self.url), *patterns)
            if listed.status != 0:
                raise self._fetch_error(wanted, listed)
            text = os.fsdecode(listed.stdout)
            found = re.findall(r"(?m)^(\w+)\t(refs/(?:heads|tags)/[^^\n]+)$", text)
            default = re.search(r"(?m)^ref: (.+)\tHEAD$", text)
            self.listed = Refs({name: object_id for object_id, name in found}, default and default[1])
        return self.listed

    def all_tips(self) -> set[str]:
        """What any ref on the server names, pull requests too, but not the trial merges made of them."""
        with doing("fetching", place=self._place), self._in_use():
            listed = self._online("ls-remote", "--refs", "--", str(self.url))
        if listed.status != 0:
            raise self._fetch_error("the refs", listed)
        found = re.findall(r"(?m)^(\w+)\t(.+)$", os.fsdecode(listed.stdout))
        trial = r"refs/(?:pull|pull-requests|merge-requests)/\d+/(?:merge|train)|refs/stash|refs/remotes/.*"
        return {tip for tip, name in found if not re.fullmatch(trial, name)}

    def tagged(self, tag: str) -> str | None:
        """The commit that a tag names on the server now."""
        ref = _tag_ref(tag)
        with self._in_use():
            listed = self._online("ls-remote", "--tags", "--", str(self.url), ref, ref + "^{}")
        if listed.status != 0:
            raise self._fetch_error(f"the tag {tag}", listed)
        ids = {name: found for found, name in re.findall(r"(\w+)\t(.+)", os.fsdecode(listed.stdout))}
        return ids.get(ref + "^{}") or ids.get(ref)

    def object_of(self, ref: str, commit: str) -> str | None:
        """The annotated tag that `ref` names, or else the commit. None unless it leads to that commit."""

        def as_fetched() -> str | None:
            found = self.git("rev-parse", "--quiet", "--verify", self._local_ref(ref)).stdout.decode().strip()
            return found if found and self._commit(found) == commit else None

        if found := as_fetched():
            return found
        self.fetch(ref)
        return as_fetched()

    def push(self, refspecs: Sequence[str], options: Sequence[str] = ()) -> Finished:
        """Just these refs, whatever the user's settings add."""
        only = ("--quiet", "--no-follow-tags", "--no-signed", "--recurse-submodules=no")
        with self._in_use():
            return self._online("push", *only, *options, "--", str(self.url), *refspecs)

    def push_tag(
        self,
        tag: str,
        commit: str,
        message: str,
        user: str,
        email: str,
        sign: Callable[[bytes], bytes] | None = None,
    ) -> None:
        """Moves an annotated tag on the server, wherever it was."""
        ref, tagger = _tag_ref(tag), {"GIT_COMMITTER_NAME": user, "GIT_COMMITTER_EMAIL": email}
        with self._in_use():
            known = self.git("var", "GIT_COMMITTER_IDENT", env=tagger)
            text = os.fsencode(f"object {commit}\ntype commit\ntag {tag}\ntagger ") + known.stdout
            text += f"\n{message}\n".encode()
            made = known if known.status else self.git("mktag", stdin=text + (sign(text) if sign else b""))
            if made.status != 0:
                raise SourceError(f"cannot make the tag {tag}", details=made.complaint)
        pushed = self.push([f"+{made.stdout.decode().strip()}:{ref}"])
        if pushed.status != 0:
            raise SourceError(
                f"cannot push the tag {tag} to {self.url}",
                details=pushed.complaint,
                hint="give the deploy key write access, or pass --git-readonly",
            )

    def _cached(self, ref: str) -> str | None:
        """A full commit id never moves, and a ref that the server has just listed may not have."""
        local = self._local_ref(ref)
        if is_full_commit(ref):
            return self._commit(local)
        if self.listed and ref in self.listed.ids:
            known = self.git("rev-parse", local, f"{local}^{{commit}}")
            ids = known.stdout.decode().split()
            if known.status == 0 and ids[0] == self.listed.ids[ref]:
                return ids[1]
        return None

    def _needs_login(self, ref: str) -> bool:
        """Any other ref is resolved by the server, which then judges the login."""
        return is_full_commit(ref) and self.url.scheme != "file"

    def _local_ref(self, ref: str) -> str:
        """A commit has one for each login that the server has admitted.

        The objects are shared, so that a token which is renewed every hour does not cost a copy each time.
        """
        name = os.fsencode(ref)
        if self._needs_login(ref):
            name += b"\0chosen" if self._chosen_by_repository else b"\0named"
            name += _name_of_login(self._login, self.url.username, self.url.password)
        # Hashed, because a branch `a` and a later branch `a/b` cannot both be stored under their names.
        return f"refs/keyhaul/{hashlib.sha256(name).hexdigest()[:32]}"

    @contextmanager
    def _in_use(self, *, mends_damage: bool = False) -> Iterator[None]:
        """Holds the mirror's lock, with a repository that git can open, unless the caller sees to that."""
        with exclusive(self._folder, self._seconds):
            mark_used(self._folder)
            is_trusted = mends_damage and (self._folder / "repository/HEAD").is_file()
            if not is_trusted and self.git("rev-parse", "--git-dir").status != 0:
                self._start_empty()
            # We hold the folder's lock, so any of git's own is left from a killed run.
            for pattern in ("*.lock", "refs/**/*.lock"):
                for lock in (self._folder / "repository").glob(pattern):
                    lock.unlink()
            yield

    def _start_empty(self) -> None:
        shutil.rmtree(self._folder / "repository", ignore_errors=True)
        self._checked("init", "--quiet", "--bare", "--template=")

    def _fetch(self, ref: str) -> str:
        local = self._local_ref(ref)
        # Another login may have fetched it, and git asks no server for a commit that it has.
        is_unasked = self._needs_login(ref) and self.listed is None and self._commit(ref)
        if is_unasked and (asked := self._online("ls-remote", "--", str(self.url), HEAD)).status != 0:
            raise self._fetch_error(ref, asked)
        fetched = self._transfer(f"+{ref}:{local}")
        if fetched.status != 0 and COMMIT.fullmatch(ref):
            # A short id, or a server that hands out only the tips of its refs.
            everything = self._transfer("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*", prune=True)
            if everything.status == 0 and (commit := self._commit(ref)):
                self._checked("update-ref", local, commit)
                return commit
        if fetched.status != 0:
            raise self._fetch_error(ref, fetched)
        if not (commit := self._commit(local)):
            raise SourceError(f"{ref} in {self.url} is not a commit")
        return commit

    def _transfer(self, *refspecs: str, prune: bool = False) -> Finished:
        options = (
            *("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules"),
            "--depth=1" if self._tips_only else "--update-shallow",  # CI systems make shallow clones
            "--prune" if prune else "--no-prune",  # git would prune the ref of a short name as it updates it
        )
        # If there is no such folder, it is a bundle, or `insteadOf` leads to a server.
        is_folder = self.url.scheme == "file" and os.path.isdir(self.url.path)  # noqa: PTH112, it never raises
        local = [_UNPACKED] if is_folder else []
        tidying = [] if self._is_time_to_tidy() else ["--no-auto-gc"]
        return self._online("fetch", *options, *local, *tidying, "--", str(self.url), *refspecs)

    def _is_time_to_tidy(self) -> bool:
        """To ask git after every fetch would put two more programs between a webhook and its commit."""
        stamp = self._folder / "repository/keyhaul-tidied"
        with suppress(OSError):
            if 0 <= time.time() - stamp.stat().st_mtime < _TIDY_SECONDS:
                return False
        with suppress(OSError):
            stamp.touch()
        return True

    def _online(self, *arguments: str) -> Finished:
        try:
            login = self._login.with_token(self.url, self._seconds)
            is_stranger = self._chosen_by_repository and self.url.scheme in ("http", "https")
            is_stranger &= not self._login.stands_alone  # which has no home at all
            with (
                login.given_to_git(self.url) as given,
                without_default_login() if is_stranger else nullcontext[Variables]({}) as home,
            ):
                return self.git(*arguments, env={**self._credentials(*given), **home})
        except UnavailableError as error:
            verb = "push to" if arguments[0] == "push" else "fetch"
            raise UnavailableError(
                f"cannot {verb} {self.url}: {error.message}", hint="check the network, or raise --git-timeout"
            ) from None

    def _credentials(self, login_variables: Variables, login_settings: Settings) -> Environment:
        """Settings travel in the environment, where other users cannot read them."""
        env: Variables = {}
        settings = [("fetch.unpackLimit", "1"), ("gc.autoDetach", "false"), ("core.hooksPath", os.devnull)]
        if self._chosen_by_repository:
            env |= {"GIT_ASKPASS": "", "GIT_SSL_CERT": None, "GIT_SSL_KEY": None}
            if self.url.scheme == "ssh":
                env["GIT_SSH_COMMAND"] = for_known_hosts_only(self._ssh_command())
            settings += [("credential.helper", ""), ("http.extraHeader", "")]
            settings += [] if self._login.proxy else self._helpers_bound_to_a_server()
        env |= login_variables
        settings += login_settings
        first = 0 if self._login.stands_alone else int(os.environ.get("GIT_CONFIG_COUNT") or 0)
        for index, (key, value) in enumerate(settings, first):
            env |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        return {**env, "GIT_CONFIG_COUNT": str(first + len(settings))}

    def _ssh_command(self) -> str:
        return (
            os.environ.get("GIT_SSH_COMMAND")
            or os.fsdecode(self.git("config", "--get", "core.sshCommand").stdout).strip()
            or shlex.quote(os.environ.get("GIT_SSH") or "ssh")
        )

    def _helpers_bound_to_a_server(self) -> list[tuple[str, str]]:
        listed = self.git("config", "--null", "--get-regexp", r"^credential\..+\.helper$").stdout
        records = [record.partition("\n") for record in os.fsdecode(listed).split("\0") if record]
        return [(key, value) for key, _, value in records]

    def _fetch_error(self, ref: str, fetched: Finished) -> KeyhaulError:
        message, details = f"cannot fetch {ref} from {self.url}", fetched.complaint
        if self._login.app and re.search(_APP_REFUSED, "\n".join(details)):
            self._login.app.forget_token()
            return SourceError(message, details=details, hint=_APP_HINT)
        if self._login.proxy and re.search(_PROXY_REFUSED, "\n".join(details)):
            return SourceError(message, details=details, hint=_PROXY_HINT)
        if own_hint := self._login.hint_for(details):
            return SourceError(message, details=details, hint=own_hint)
        for pattern, hint in _FAILURES:
            if re.search(pattern, "\n".join(details)):
                is_secrets = self._login != Login() and re.search(_REFUSED, "\n".join(details))
                return SourceError(message, details=details, hint=_SECRET_HINT if is_secrets else hint)
        return UnavailableError(message, details=details)

    def _commit(self, name: str) -> str | None:
        found = self.git("rev-parse", "--quiet", "--verify", f"{name}^{{commit}}")
        return found.stdout.decode().strip() if found.status == 0 else None

    def tree(self, commit: str) -> list[TreeEntry]:
        entries = []
        for record in os.fsdecode(self._checked("ls-tree", "-r", "-z", "--long", commit)).split("\0")[:-1]:
            description, _, path = record.partition("\t")
            mode, _, object_id, size = description.split()
            entries.append(TreeEntry(mode, object_id, int(size) if size.isdigit() else 0, path))
        return entries

    def differences(self, old: str, new: str) -> list[TreeDifference] | None:
        """None if the mirror lacks one of the commits, or if a submodule differs."""
        listed = self.git("diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", old, new)
        if listed.status != 0:
            return None
        fields, entries = os.fsdecode(listed.stdout).split("\0")[:-1], []
        for description, path in zip(fields[::2], fields[1::2], strict=True):
            old_mode, mode, _, object_id, status = description.split()
            if "160000" in (old_mode.lstrip(":"), mode):
                return None
            entries.append(TreeDifference(TreeEntry(mode, object_id, 0, path), status == "M"))
        return entries

    def sizes(self, ids: Sequence[str]) -> list[int]:
        listed = self._checked("cat-file", "--batch-check", stdin="\n".join(ids).encode() + b"\n")
        sizes = [line.split()[-1] for line in listed.splitlines()]
        if not all(size.isdigit() for size in sizes):
            raise self._damaged(["an object is missing"])
        return list(map(int, sizes))

    def blobs(self, ids: Sequence[str]) -> dict[str, bytes]:
        output = self._checked("cat-file", "--batch", "--buffer", stdin="\n".join(ids).encode() + b"\n")
        blobs, position = {}, 0
        for object_id in ids:
            start = output.index(b"\n", position) + 1
            size = output[position:start].split()[-1]
            if not size.isdigit():
                raise self._damaged([f"object {object_id} is missing"])
            position = start + int(size) + 1
            blobs[object_id] = output[start : position - 1]
        return blobs

    def submodule_urls(self, commit: str) -> dict[str, str]:
        """By path."""
        listed = self.git("config", "--null", "--no-includes", f"--blob={commit}:.gitmodules", "--list")
        records = [record.partition("\n") for record in os.fsdecode(listed.stdout).split("\0")]
        settings = {key: value for key, _, value in records}
        return {
            path: settings[url_key]
            for key, path in settings.items()
            if key.endswith(".path") and (url_key := key.removesuffix("path") + "url") in settings
        }

    def _checked(self, *arguments: str, stdin: bytes = b"") -> bytes:
        finished = self.git(*arguments, stdin=stdin)
        if finished.status != 0:
            raise self._damaged(finished.complaint)
        return finished.stdout

    def _damaged(self, details: list[str]) -> KeyhaulError:
        shutil.rmtree(self._folder / "repository", ignore_errors=True)
        return UnavailableError(
            f"the cached copy of {self.url} could not be used and was discarded",
            details=details,
            hint=f"the next fetch makes a new one; if this recurs, check that {cache_folder()} has room",
        )

    def git(self, *arguments: str, stdin: bytes = b"", env: Environment | None = None) -> Finished:
        return run(
            ["git", f"--git-dir={self._folder / 'repository'}", *arguments],
            seconds=self._seconds,
            stdin=stdin,
            env={**NO_AMBIENT_REPOSITORY, **_NEVER_PROMPT, **(env or {})},
        )


def clone_around(folder: Path) -> Path | None:
    """The top of the Git clone that the folder lies in."""
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)


@forgettable_cache(64)
def _name_of(proxy: Proxy) -> bytes:
    from keyhaul.source.chart_cache import hidden

    return hidden(proxy.with_login.encode(), b"proxy")


@forgettable_cache(256)
def _name_of_login(login: Login, *in_url: str) -> bytes:
    app = login.app and (login.app.app_id, login.app.installation, login.app.owner, login.app.private_key)
    parts = (login.username, login.password, login.token, login.identity, login.certificate, login.key)
    if not any(credentials := (*parts, login.uses_own_keys, login.is_unverified, app, *in_url)):
        return b""
    from keyhaul.source.chart_cache import hidden

    return hidden(ascii(credentials).encode(), b"login")


def _tag_ref(tag: str) -> str:
    if not _REF.fullmatch(tag):
        raise SourceError(f"{tag!r} is not the name of a tag")
    return TAGS + tag
