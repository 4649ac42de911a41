"""What all renderers share during one pass."""

import copy
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeVar

from keyhaul.build.cluster import Accounts, ChartCluster
from keyhaul.build.fleet import ClusterRules, SuppliedCluster
from keyhaul.build.lockdown import Lockdown, Rules, Standing
from keyhaul.build.locks import Moment, key_of, version_of
from keyhaul.build.lookup import Lookup
from keyhaul.build.path_options import PathOptions
from keyhaul.build.problems import OfflineError
from keyhaul.build.reads import (
    Failure,
    Question,
    Reads,
    RecordingFiles,
    RecordingMemo,
    RecordingSnapshot,
    is_same,
)
from keyhaul.build.redaction import scrubbed
from keyhaul.errors import KeyhaulError, SourceError
from keyhaul.masking.feed import Feed
from keyhaul.model import FixedDeclarations, Manifest, ObjectId
from keyhaul.once import Once
from keyhaul.secrets.file import File
from keyhaul.secrets.files import Files
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.keys.withheld import WithheldKeyring, Withholding
from keyhaul.secrets.opener import Opener, Stored
from keyhaul.source.combined import CombinedSnapshot
from keyhaul.source.open import GIT_SECONDS
from keyhaul.source.refs import Refs
from keyhaul.source.remote import Fetched, Remote, RemoteFile, Shared, Use, blamed_on, fetch
from keyhaul.source.snapshot import Snapshot
from keyhaul.source.url import GitUrl
from keyhaul.yamlio.allowance import Allowance

if TYPE_CHECKING:
    from keyhaul.source.sources import Sources

T = TypeVar("T")


@dataclass(frozen=True)
class RenderSettings:
    offline: bool = False
    manifest_generation: bool = False
    fetch_seconds: float = GIT_SECONDS
    build_seconds: float = 300.0
    kube_version: str | None = None
    api_versions: tuple[str, ...] = ()
    """With `kube_version`, what a chart may assume of the cluster."""
    cluster: ChartCluster | None = None
    """It gives charts what those two leave open, and answers their lookups."""
    accounts: Callable[[], Accounts] = tuple
    """Whose rights a lookup has. A unit knows its own account only once it has read its spec."""
    may_look_into: Callable[[str], bool] | None = None
    """Says of a namespace whether a lookup finds anything there."""
    shows_secrets: bool = False
    """The user has asked for them, so a failing program's words are not withheld."""
    for_argocd: bool = False
    """Argo CD applies the result: it can name hooks itself, and has a marker for files to skip."""
    template_chart: "Callable[[Context, str], list[Manifest]] | None" = None
    """How Argo CD's plugin templates a path that is itself a chart."""
    path_options: PathOptions = field(default_factory=PathOptions)
    variables: Mapping[str, str] = field(default_factory=dict)
    """For substitution in the root units."""
    allow_undefined_variables: bool = False
    local_sources: Mapping[str, Path] = field(default_factory=dict)
    """Folders that stand in for other repositories, by the name of a source object or by URL."""
    for_cluster: bool = False
    """The result is for a cluster, so a clone's other remotes and its copies of branches do not count."""
    for_sync: bool = False
    """It is to be written there, so a checkout of one branch does not stand for another."""
    tracked_branch: str | None = None
    """The full name of the branch that the repository says its cluster follows. Empty if it follows none."""
    recorded_branch: Callable[[str], str] | None = None
    """Asks the cluster which branch of a repository its syncs were told to follow."""
    fixed_declarations: Callable[[str], FixedDeclarations] | None = None
    follows_charts: Literal["none", "local", "all"] = "local"
    """Which releases a render with no cluster templates, for the units that they emit."""
    lockdown: Rules = field(default_factory=Rules)
    """The operator's. A repository can only add to it."""
    recorded_options: Callable[[], Rules] = Rules
    """Asks the cluster what its sync adds to `lockdown`. In the agent that is always nothing."""
    key_grants: tuple[str, ...] = ()
    """The tenants that get the operator's keys: NAMESPACE, or a source as [KIND/]NAMESPACE/NAME."""
    clusters: Mapping[str, SuppliedCluster] = field(default_factory=dict)
    """The operator's, by Argo CD's name or Flux's NAMESPACE/NAME. They win over the repository's."""
    cluster_rules: ClusterRules = field(default_factory=ClusterRules)
    reaches_spokes: bool = False
    """A unit for another cluster then needs that cluster's credentials."""
    spoke: str = ""
    """The other cluster on which the units being followed are declared. Empty on the hub."""

    @property
    def delegates_releases(self) -> bool:
        return self.follows_charts == "none"

    def shares_keys_with(self, namespace: str, source: ObjectId | None = None) -> bool:
        names = [namespace, *([str(source), f"{source.namespace}/{source.name}"] if source else [])]
        return any(grant.lower() == name.lower() for grant in self.key_grants for name in names)


class KeptBuilds(Protocol):
    """The part of `Builds` that work inside a render can use."""

    def remember(
        self,
        name: Hashable,
        key: tuple[Any, ...],
        context: "Context",
        lookup: Lookup,
        work: Callable[["Context", Lookup], T],
    ) -> T: ...

    def last_result(self, name: Hashable) -> Any: ...


class Context:
    """Each build of the agent has a copy that notes in `reads` all that the build takes from it."""

    def __init__(
        self,
        files: Files,
        settings: RenderSettings,
        sources: "Sources | None" = None,
        builds: KeptBuilds | None = None,
    ) -> None:
        """The agent gives what it keeps between renders."""
        self.files = files
        self.synced = files
        """The source being synced, where `files` may be another that it names."""
        self.settings = settings
        self.sources, self.builds = sources, builds
        self.warnings: list[KeyhaulError] = []
        self.outages: list[KeyhaulError] = []
        """Of sources whose last known state was used instead."""
        self.reads: Reads | None = None
        self._root: Context | None = None
        self._patience: float | None = None
        self._loose: list[File] = []
        self._taken_over: list[tuple[Question, File]] = []
        self._answers: Once[Hashable, Any] = Once()
        self._shared: Shared = Once()
        self._recorded: Once[Question, RecordingSnapshot] = Once()
        self._files: Once[tuple[Snapshot, Opener], Files] = Once()
        self.listed: Once[str, Refs] = Once()
        self.verified: Once[Snapshot, None] = Once()
        self.synced_refs: Once[str | None, str] = Once()
        self.stands_for: Once[str, bool] = Once()
        self.keyrings: Once[Hashable, Keyring] = Once()
        self.lockdown: Lockdown | None = None
        """The repository's, once its tree has been followed. None while it is in doubt."""
        self.lockdown_notes: dict[str, tuple[str, ...]] = {}
        """For the units and releases that are bound by what neither the command nor the repository says."""
        self.standings: dict[tuple[ObjectId, str], Standing] = {}
        """Of the tenants' releases, by name and file."""
        self.tenants_objects: dict[ObjectId, str] = {}
        """What tenants' repositories declare, each with its tenant's namespace."""
        self.tenant_reads: set[Hashable] = set()
        """What a tenant's build has taken from outside the synced repository."""
        self._outside: Opener | None = None
        """For those. None if the build is no tenant's."""
        self._withheld: Opener | None = None
        """The same without the keys of any Secret."""
        self._outside_scope: Hashable = None
        self.withheld_from: str | None = None
        """The namespace of the tenant whose build this is, unless it is granted the operator's keys."""
        self._operators: Opener | None = None
        self.edited: Callable[[str, Files], Files] | None = None
        """Gives a repository's files with edits that are not yet committed, for a trial of an Application."""
        self.moment: Moment | None = None
        """The earlier state that is being read, for a pinned unit."""
        self.open_earlier: Callable[[Context, str], Snapshot] | None = None
        self.pinning: object = None
        """The tree's, if any unit is pinned."""
        self._taker: Hashable = None
        self._taken: dict[Hashable, dict[str, tuple[Remote[Any] | None, Any]]] = {}

    @property
    def root(self) -> "Context":
        """That of the whole render. What is read through it is not recorded."""
        return self._root or self

    def _copy(self) -> "Context":
        other = copy.copy(self)
        other._root = self.root
        return other

    def for_spoke(self, builds: KeptBuilds | None, **changes: Any) -> "Context":
        """A root for the builds of another cluster. It has the hub's sources, and answers of its own."""
        other = copy.copy(self.root)
        other.settings, other.builds = replace(self.root.settings, **changes), builds
        other.warnings, other._answers, other._taken = [], Once(), {}
        return other

    def for_own_tree(self, **changes: Any) -> "Context":
        """A root for the units that a spoke declares. It knows nothing of the hub's Flux or Argo CD."""
        other = copy.copy(self)
        other.settings = replace(self.settings, **changes)
        other._answers, other._shared, other._taken, other.pinning = Once(), Once(), {}, None
        other.lockdown, other.lockdown_notes, other.standings, other.tenants_objects = None, {}, {}, {}
        return other

    def reading(self, files: Files) -> "Context":
        """The same pass, for the renderers to read other files in."""
        other = self._copy()
        other.files = files
        return other

    def with_settings(self, **changes: Any) -> "Context":
        other = self._copy()
        other.settings = replace(self.settings, **changes)
        return other

    def noting(self, tenant_reads: set[Hashable]) -> "Context":
        other = self._copy()
        other.tenant_reads = tenant_reads
        return other

    def taking_for(self, name: Hashable) -> "Context":
        """What it then takes from other sources is noted under this name, for `locks_of`."""
        if not self.settings.for_cluster:
            return self
        other = self._copy()
        other._taker = name
        return other

    def note_taken(self, key: str | None, remote: Remote[Any] | None, address: Question) -> None:
        """As a question, since a kept build asks those again in each render."""
        if key and self._taker:
            self.ask(_note_taken, self._taker, key, remote, address)

    def locks_of(self, name: Hashable) -> dict[str, str]:
        taken = self._taken.get(name, {}).copy()
        return {key: version for key, each in taken.items() if (version := version_of(*each))}

    def at(self, moment: Moment) -> "Context":
        """For the build of a pinned unit."""
        other = self._copy()
        other.files = other.synced = self.open(_earlier, moment.commit)
        other.moment = moment
        return other

    def under(self, standing: Standing) -> "Context":
        """For the build of one declared object."""
        other = self
        if standing.past:
            standing.past.check()
            other = other.at(standing.past.moment)
        if standing.no_remote_bases:
            other = other.with_settings(lockdown=replace(self.settings.lockdown, no_remote_bases=True))
        if standing.no_cross_namespace_refs:
            rules = replace(other.settings.lockdown, no_cross_namespace_refs=True)
            other = other.with_settings(lockdown=rules)
        if standing.withholding:
            other = other.withholding(standing.withholding)
        if standing.is_from_tenant:
            assert other._outside
            other.files = other.synced = self.files_of(self.synced.snapshot, other._outside)
        return other

    def for_tenant(self, namespace: str) -> "Context":
        """The operator's keys then open only the synced repository's files, unless they are granted.

        If the build reads anything else, they open nothing for the units that it declares.
        """
        is_settled = self._outside or self.settings.shares_keys_with(namespace)
        return self if is_settled else self.withholding(Withholding(namespace))

    def withholding(self, withholding: Withholding, *, may_stand_in: bool = False) -> "Context":
        """A review has stand-ins only where a sync could have a key. Otherwise it fails as a sync would."""
        other = self._copy()
        other._operators = operators = self._operators or self.synced.opener
        keyring = self.keyrings.get(withholding, lambda: WithheldKeyring(operators.keyring, withholding))
        stands_in = operators.stands_in and may_stand_in
        other._outside_scope, other.withheld_from = (withholding, stands_in), withholding.namespace
        memo = operators.memo.within(other._outside_scope)
        other._outside = other._withheld = Opener(keyring, operators.ignore_mac, memo, stands_in)
        if self.files.opener.keyring.refusal:
            other.files = self.files_of(self.files.snapshot, other._outside)
        return other

    def with_openers(self, change: Callable[[Opener], Opener]) -> "Context":
        """In place of any earlier change."""
        outside = self._withheld and change(self._withheld)
        is_theirs = self.files.opener.keyring.refusal
        opener = outside if outside and is_theirs else change(self.synced.opener)
        other = self.reading(self.files_of(self.files.snapshot, opener))
        other._outside = outside
        return other

    @property
    def loose_opener(self) -> Opener:
        """For ciphertext that is no file. Once a build has read a tenant's, any of it may be the tenant's."""
        return self._outside if self._outside and self.tenant_reads else self.files.opener

    def ask(self, function: Callable[..., T], *arguments: Hashable) -> T:
        """For all that may differ between renders, other than files and objects.

        `function` is called once in a render, with the root context and the arguments. A later render calls
        it again to learn whether the build still holds, so it must be no closure.
        """
        answer: T = self._asked((function, arguments))
        if self.reads:
            self.reads.answers[function, arguments] = answer
        return answer

    def ask_the_cluster(self, function: Callable[..., T], *arguments: Hashable) -> T:
        if self.reads:
            self.reads.asks_the_cluster = True
        return self.ask(function, *arguments)

    def open(self, function: Callable[..., Snapshot], *arguments: Hashable) -> Files:
        """Like `ask`, for another source. It is read with the keys of this context."""
        if self.moment:
            arguments = tuple(
                self.moment.remote(each) if isinstance(each, Remote) else each for each in arguments
            )
        address = function, arguments
        snapshot: Snapshot = self._asked(address)
        if self.reads:
            snapshot = self._recording(address, snapshot)
        if self._outside and not (self.tenant_reads.isdisjoint(arguments) and self.ask(_is_own, address)):
            self.tenant_reads.add(address if self.reads else snapshot)
            return self.files_of(snapshot, self._outside)
        return self.files_of(snapshot, self.files.opener)

    def combined(self, base: Files, at: str, other: Files, part: str) -> Files:
        layers = [
            each.address if isinstance(each, RecordingSnapshot) else each
            for each in (base.snapshot, other.snapshot)
        ]
        return self.open(_combined, layers[0], at, layers[1], part)

    @staticmethod
    def source_of(files: Files) -> Hashable:
        """What a unit keeps of its source. Any later render can say at which revision that is."""
        snapshot = files.snapshot
        return snapshot.address if isinstance(snapshot, RecordingSnapshot) else snapshot

    def snapshot_of(self, source: Any) -> Snapshot:
        snapshot: Snapshot = source if isinstance(source, Snapshot) else self._answer(source)
        return snapshot

    def revision_of(self, source: Any) -> str | None:
        return self.snapshot_of(source).origin.revision

    def note_unknown_input(self) -> None:
        """The build depends on something that cannot be recorded, so it is never used again."""
        if self.reads:
            self.reads.is_certain = False

    def _asked(self, question: Question) -> Any:
        try:
            return self._answer(question)
        except KeyhaulError as error:
            if self.reads:
                self.reads.answers[question] = Failure.of(error)
            raise copy.copy(error) from None  # each unit gives it a place of its own

    def _answer(self, question: Question) -> Any:
        root, (function, arguments) = self.root, question
        return self._answers.get((question, root.settings.tracked_branch), lambda: function(root, *arguments))

    def _recording(self, address: Question, snapshot: Snapshot) -> RecordingSnapshot:
        reads, root = self.reads, self.root
        assert reads
        shared = root.files_of(snapshot, root.synced.opener)
        return self._recorded.get(address, lambda: RecordingSnapshot(reads, address, shared))

    def recording(
        self, remembered: Mapping[Hashable, Any], patience: float | None = None
    ) -> tuple["Context", Reads]:
        """For one build. `patience` is how long it waits for the first fetch of a source."""
        own, shared = self._copy(), self.root.synced
        own.reads = reads = Reads(shared.redactor, shared.allowance)
        own.warnings, own._loose, own._patience = reads.warnings, reads.loose, patience
        own._files, own._recorded = Once(), Once()
        opener = replace(shared.opener, memo=RecordingMemo(reads, shared.opener.memo, remembered))
        snapshot = own._recording(_SYNCED, shared.snapshot)
        own.files = own.synced = RecordingFiles(snapshot, opener, reads.redactor)
        return own, reads

    def end_recording(self) -> None:
        assert self.reads
        self.reads.allowance.close()
        for files in self.all_files():
            assert isinstance(files, RecordingFiles)
            self.reads.decrypted += [(files.snapshot.address, file) for file in files.decrypted()]

    def take_over(self, reads: Reads) -> None:
        """Leaves this render as it would be, had it made that build itself."""
        self.warnings += map(copy.copy, reads.warnings)
        self.root.synced.allowance.include(reads.allowance)
        self._loose += reads.loose
        self._taken_over += reads.decrypted
        reads.redactor.teach(self.synced.redactor)

    def has_same(self, reads: Reads, lookup: Lookup, *, is_finished: bool) -> bool:
        """Whether a build would read the same now. No server is asked until all that leads to it holds."""
        root = self.root
        try:
            if not reads.has_same_objects(lookup):
                return False
            if not reads.files[_SYNCED].hold_in(root.synced, is_finished=is_finished):
                return False
            if reads.live_objects and not reads.has_same_live_objects(lookup):
                return False
            for question, answer in reads.answers.copy().items():
                if not is_same(answer, self._answer_or_failure(question)):
                    return False
            for address, seen in reads.files.copy().items():
                if address is not _SYNCED:
                    files = root.files_of(self._answer(address), root.synced.opener)
                    if not seen.hold_in(files, is_finished=is_finished):
                        return False
        except KeyhaulError:  # the build will report it
            return False
        return True

    def _answer_or_failure(self, question: Question) -> Any:
        try:
            return self._answer(question)
        except KeyhaulError as error:
            return Failure.of(error)

    def decrypted(self) -> list[File]:
        """Each file once, even if several sets of keys opened it."""
        everywhere = self.all_files()
        opened: dict[Hashable, File] = {
            (files.snapshot, file.path): file for files in everywhere for file in files.decrypted()
        }
        opened |= {(_source_of(address), file.path): file for address, file in self._taken_over}
        return [*opened.values(), *self._loose]

    def all_files(self) -> list[Files]:
        return [self.synced, *self._files.results()]

    def files_of(self, snapshot: Snapshot, opener: Opener) -> Files:
        if snapshot is self.synced.snapshot and opener is self.synced.opener:
            return self.synced

        def view() -> Files:
            if isinstance(snapshot, RecordingSnapshot):
                return RecordingFiles(snapshot, opener, self.synced.redactor)
            files = Files(snapshot, opener, self.synced.redactor)
            files.allowance = self.synced.allowance
            return files

        return self._files.get((snapshot, opener), view)

    def once(self, key: Hashable, work: Callable[[], T]) -> T:
        """For what several questions of one render have in common."""
        result: T = self._shared.get(key, work)
        return result

    @property
    def allowance(self) -> Allowance:
        """The agent's context outlives its render, and keeps nothing that is read outside a build."""
        return Allowance() if self.builds and not self.reads else self.files.allowance

    def remembered(self, key: tuple[Hashable, ...], work: Callable[["Context"], T]) -> T:
        """For work that depends only on what `key` holds. It must use the context that it is given."""

        allowance, spent = self.allowance, 0

        def first_time() -> tuple[T, list[File], int]:
            nonlocal spent
            own = self._copy()
            own._loose = []
            with allowance.counting() as parsed:
                return work(own), own._loose, (spent := parsed.values)

        if self._outside and self.tenant_reads:
            key = *key, self._outside_scope
        result, opened, values = self.files.opener.memo.get((*key, self.settings.for_argocd), first_time)
        allowance.spend(0 if spent else values)
        for file in opened:
            self.files.redactor.learn(file.secret_values)
        self._loose += opened
        return result

    def open_loose(self, stored: Stored) -> File:
        """For ciphertext that is no file of a repository: a Secret's value, a download, some output."""
        file = self.loose_opener.open(stored)
        if file.decryptions:
            self.files.redactor.learn(file.secret_values)
            self._loose.append(file)
        return file

    def plaintext_of(self, name: str, data: bytes, feed: Feed) -> bytes:
        """For a values file that was downloaded, or lies in a chart's archive."""
        return feed.file(self.open_loose(self.loose_opener.peel(name, data, is_pgp=False))).data

    def require_network(self, what: str) -> None:
        if self.settings.offline:
            raise OfflineError(
                f"{what} is not fetched, because of --offline",
                hint="copy it into the repository, or go online",
            )

    def require_repository(self, url: GitUrl) -> None:
        if url.scheme == "file":
            raise SourceError(f"{url} is a path on this machine, outside the repository")
        self.require_network(f"the repository {url}")

    def fetch(self, remote: Remote[T], use: Use) -> T:
        self.wait_for(remote, use)
        wanted = self.moment.remote(remote) if self.moment else remote
        if self._outside:
            self.tenant_reads.add(wanted)
        value: T = self.ask(_fetched, wanted, use)
        self.note_fetched(remote, use)
        return value

    def note_fetched(self, remote: Remote[Any], use: Use) -> None:
        """Once it has been, as the repository names it."""
        address = _fetched, (self.moment.remote(remote) if self.moment else remote, use)
        if self.moment:
            self.moment.check(remote, self._asked(address))
        if self._taker:
            self.note_taken(key_of(remote), remote, address)

    def fetch_files(self, remote: Remote[Any], use: Use) -> Files:
        """For a remote that gives a snapshot."""
        self.wait_for(remote, use)
        files = self.open(_fetched, remote, use)
        self.note_fetched(remote, use)
        return files

    def wait_for(self, remote: Remote[Any], use: Use) -> None:
        """Outside of `ask`, since to run out of patience is no answer that other builds should get."""
        if self.sources and self._patience is not None:
            wanted = self.moment.remote(remote) if self.moment else remote
            self.sources.get(wanted, use, self._shared, self._patience)

    def download(self, url: str) -> bytes:
        self.require_network(f"the remote file {GitUrl(url)}")
        return self.fetch(RemoteFile(url), Use(str(GitUrl(url))))


def _synced(context: Context) -> Snapshot:
    return context.synced.snapshot


_SYNCED: Question = _synced, ()


def _earlier(context: Context, commit: str) -> Snapshot:
    """A question, so each render asks again whether its signer is still trusted."""
    assert context.open_earlier
    return context.open_earlier(context, commit)


def _note_taken(
    context: Context, name: Hashable, key: str, remote: Remote[Any] | None, address: Question
) -> None:
    context._taken.setdefault(name, {})[key] = remote, context._answer(address)


def _is_own(context: Context, address: Question) -> bool:
    """Whether it is some revision of the synced repository."""
    return context.snapshot_of(address).origin.repository == context.synced.snapshot.origin.repository


def _source_of(address: Question) -> Hashable:
    """Two source objects may name the same."""
    function, arguments = address
    return arguments[0] if function is _fetched else address


def _combined(
    context: Context, base: Snapshot | Question, at: str, other: Snapshot | Question, part: str
) -> Snapshot:
    layers = [each if isinstance(each, Snapshot) else context._answer(each) for each in (base, other)]
    return CombinedSnapshot(layers[0], at, layers[1], part)


def _fetched(context: Context, remote: Remote[T], use: Use) -> T:
    def ask() -> Fetched[T]:
        if context.sources:
            return context.sources.get(remote, use, context._shared)
        return fetch(remote, use.deadline(context.settings.fetch_seconds), context._shared)

    value, error = context.once((remote, use.subject if context.sources else None), ask)
    if context.sources:  # each use has a say in how often it is polled
        context.sources.note(remote, use)
    if value is None:
        assert error
        raise blamed_on(use, error)
    if error:
        outage = blamed_on(use, error)
        # Without the agent's sources, only a pinned version has a copy, so nothing is left undeployed.
        told = context.outages if context.sources else context.warnings
        context.once(("outage", use.subject), lambda: told.append(_shown(context, outage)))
    return value


def _shown(context: Context, outage: KeyhaulError) -> KeyhaulError:
    """An address may be a secret. To look for secrets is costly, and an outage lasts for many renders."""
    files, key = context.synced, ("outage", str(outage), outage.details)
    return copy.copy(files.opener.memo.get(key, lambda: scrubbed(outage, files.redactor)))
