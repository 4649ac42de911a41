"""The record of all that went into one build, and of what the build left behind apart from its result.

A build is given stand-ins for the snapshot, the lookup, the memo and the redactor. Each passes its calls on,
and notes them. All else that can differ between two renders is asked for with `Context.ask`. What a stand-in
cannot note for certain makes the build one that is never used again.
"""

import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from keyhaul.build.lookup import Label, Lookup, Searchable, matching
from keyhaul.errors import InputError, KeyhaulError, NoKeyError
from keyhaul.memo import Memo
from keyhaul.model import Manifest, Object, ObjectId
from keyhaul.redact import Redactor
from keyhaul.secrets.file import File
from keyhaul.secrets.files import Files
from keyhaul.secrets.opener import Opener
from keyhaul.source.repository import Repository
from keyhaul.source.snapshot import Kind, Origin, Snapshot
from keyhaul.yamlio.allowance import Allowance

T = TypeVar("T")

Question = tuple[Callable[..., Any], tuple[Hashable, ...]]
"""A function of a render's context, and its other arguments. It holds nothing of any one render."""
_FileQuestion = Callable[[Files, str], Any]
_MISSING = object()


class Failure(NamedTuple):
    """The answer to a question that raised."""

    type: type
    text: str

    @classmethod
    def of(cls, error: KeyhaulError) -> "Failure":
        return cls(type(error), str(error))


def is_same(one: Any, other: Any) -> bool:
    """Stricter than ==, to which 1, 1.0 and true are equal and the order of keys is nothing."""
    if one is other:
        return True
    if type(one) is not type(other) or one != other:
        return False
    if isinstance(one, list | tuple):
        return all(map(operator.is_, one, other)) or all(map(is_same, one, other))
    if isinstance(one, Manifest):
        return is_same(one.body, other.body)
    if isinstance(one, dict):
        return list(one) == list(other) and all(map(is_same, one.values(), other.values()))
    return True


class Reads:
    def __init__(self, redactor: Redactor, whole: Allowance | None = None) -> None:
        self.allowance = Allowance(whole)
        self.objects: dict[ObjectId, Manifest | None] = {}
        self.selections: dict[tuple[str, Label | None], dict[ObjectId, Manifest]] = {}
        self.live_objects: dict[ObjectId, Object | None] = {}
        self.files: dict[Question, FileReads] = {}
        """By how to open their snapshot."""
        self.answers: dict[Question, Any] = {}
        self.asks_the_cluster = False
        self.is_certain = True
        self.missed_a_key = False
        """A file that did not open may have been passed over, and may open next time."""
        self.warnings: list[KeyhaulError] = []
        self.decrypted: list[tuple[Question, File]] = []
        self.loose: list[File] = []
        self.redactor = RecordingRedactor(redactor)
        self.remembered: dict[Hashable, Any] = {}
        """The entries of the memo that it used, so that its next build redoes only what has changed."""

    def has_same_objects(self, lookup: Lookup) -> bool:
        # Each is copied, since a build that is still running adds to them.
        for object_id, manifest in self.objects.copy().items():
            if not is_same(manifest, lookup.rendered.get(object_id)):
                return False
        return not self.selections or all(
            is_same(found, lookup.matching(*wanted)) for wanted, found in self.selections.copy().items()
        )

    def has_same_live_objects(self, lookup: Lookup) -> bool:
        return all(
            lookup.cluster and is_same(body, lookup.cluster(object_id))
            for object_id, body in self.live_objects.copy().items()
        )


class FileReads:
    """What was asked about each path of one snapshot."""

    def __init__(self, files: Files) -> None:
        self.answers: dict[str, dict[_FileQuestion, Any]] = {}
        self.origin: Origin | None = None
        self._version = files.snapshot.version
        self._listed_secrets = files.listed_secrets

    def hold_in(self, files: Files, *, is_finished: bool) -> bool:
        snapshot = files.snapshot
        if (self.origin and self.origin != snapshot.origin) or self._listed_secrets != files.listed_secrets:
            return False
        changed = snapshot.changed_since(self._version) if self._version else None
        answers = self.answers if is_finished else self.answers.copy()
        # The order is that of the build: nothing is asked of a path before it is known to be there.
        if changed is None or not answers.keys().isdisjoint(changed):
            for path, asked in answers.items():
                if changed is None or path in changed:
                    for question, answer in asked.copy().items():
                        if question(files, path) != answer:
                            return False
        if is_finished:
            self._version = snapshot.version
        return True


def _kind(files: Files, path: str) -> Kind | None:
    return files.snapshot.kind(path)


def _listing(files: Files, folder: str) -> Mapping[str, Kind] | None:
    return files.snapshot.listing(folder) if files.snapshot.kind(folder) is Kind.FOLDER else None


def _content(files: Files, path: str) -> bytes | None:
    is_readable = files.snapshot.kind(path) in (Kind.FILE, Kind.SYMLINK)
    return files.snapshot.content(path) if is_readable else None


def _is_ignored(files: Files, path: str) -> bool:
    return files.snapshot.is_ignored(path)


def _hidden(files: Files, folder: str) -> dict[str, str | None] | None:
    return files.hidden_in(folder) if files.snapshot.kind(folder) is Kind.FOLDER else None


class RecordingSnapshot(Snapshot):
    def __init__(self, reads: Reads, address: Question, shared: Files) -> None:
        """`shared` is the render's own view of the snapshot."""
        self.address, self.shared, self._reads = address, shared, reads
        self.allowance = reads.allowance
        self._seen = reads.files.setdefault(address, FileReads(shared))

    def asked(self, question: _FileQuestion, path: str) -> Any:
        answers = self._seen.answers.setdefault(path, {})
        if (answer := answers.get(question, _MISSING)) is _MISSING:
            try:
                answer = answers[question] = question(self.shared, path)
            except BaseException:
                self._reads.is_certain = False
                raise
        return answer

    @property
    def repository(self) -> Repository | None:
        return self.shared.snapshot.repository

    @property
    def origin(self) -> Origin:
        self._seen.origin = self.shared.snapshot.origin
        return self._seen.origin

    def kind(self, path: str) -> Kind | None:
        kind: Kind | None = self.asked(_kind, path)
        return kind

    def listing(self, folder: str) -> Mapping[str, Kind]:
        listing: Mapping[str, Kind] | None = self.asked(_listing, folder)
        return self.shared.snapshot.listing(folder) if listing is None else listing  # which raises

    def content(self, path: str) -> bytes:
        content: bytes | None = self.asked(_content, path)
        return self.shared.snapshot.content(path) if content is None else content  # which raises

    def is_ignored(self, path: str) -> bool:
        return bool(self.asked(_is_ignored, path))

    def holder(self, path: str) -> tuple[Snapshot, str]:
        self._reads.is_certain = False
        return self.shared.snapshot.holder(path)


class RecordingFiles(Files):
    """What git-secret and git-crypt make of a snapshot is worked out once, for all builds of a render."""

    snapshot: RecordingSnapshot

    def __init__(self, snapshot: RecordingSnapshot, opener: Opener, redactor: Redactor) -> None:
        super().__init__(snapshot, opener, redactor)
        self._shared, self.allowance = snapshot.shared, snapshot.allowance

    @property
    def listed_secrets(self) -> Mapping[str, int]:
        return self._shared.listed_secrets

    def hidden_in(self, folder: str) -> dict[str, str | None]:
        hidden: dict[str, str | None] | None = self.snapshot.asked(_hidden, folder)
        return self._shared.hidden_in(folder) if hidden is None else hidden  # which raises

    def git_crypt_key_name(self, path: str) -> str | None:
        name: str | None = self.snapshot.asked(Files.git_crypt_key_name, path)
        return name

    def sealed(self, path: str) -> bytes:
        self.revealed_by(path)
        data: bytes = self.snapshot.asked(_sealed, path)
        return data

    def _unwrapped_keys(self, path: str) -> list[tuple[Any, Any]]:
        if self.opener.keyring is self._shared.opener.keyring:
            self.snapshot.content(path)
            return self._shared._unwrapped_keys(path)
        return super()._unwrapped_keys(path)


def _sealed(files: Files, path: str) -> bytes | None:
    return files.sealed(path) if files.snapshot.kind(path) is Kind.FILE else None


class _RecordingObjects(Mapping[ObjectId, Manifest], Searchable):
    def __init__(self, reads: Reads, rendered: Mapping[ObjectId, Manifest]) -> None:
        self._reads, self._rendered = reads, rendered

    def get(self, object_id: ObjectId, default: Any = None) -> Any:
        # The first answer stands. A build that was left running sees a render that has moved on.
        return self._reads.objects.setdefault(object_id, self._rendered.get(object_id)) or default

    def __getitem__(self, object_id: ObjectId) -> Manifest:
        manifest: Manifest | None = self.get(object_id)
        if manifest is None:
            raise KeyError(object_id)
        return manifest

    def __contains__(self, object_id: Any) -> bool:
        return self.get(object_id) is not None

    def __iter__(self) -> Iterator[ObjectId]:
        self._reads.is_certain = False
        return iter(self._rendered)

    def __len__(self) -> int:
        self._reads.is_certain = False
        return len(self._rendered)

    def matching(self, kind: str, label: Label | None) -> dict[ObjectId, Manifest]:
        return self._reads.selections.setdefault((kind, label), matching(self._rendered, kind, label))


def recording_lookup(lookup: Lookup, reads: Reads) -> Lookup:
    def from_cluster(object_id: ObjectId) -> Object | None:
        assert lookup.cluster
        reads.asks_the_cluster = True
        try:
            return reads.live_objects.setdefault(object_id, lookup.cluster(object_id))
        except BaseException:
            reads.is_certain = False
            raise

    own = Lookup((), lookup.default_namespace, reads.redactor, from_cluster if lookup.cluster else None)
    own.rendered = _RecordingObjects(reads, lookup.rendered)
    own.is_complete, own.given_up = lookup.is_complete, lookup.given_up
    return own


class RecordingMemo(Memo):
    def __init__(
        self, reads: Reads, shared: Memo, earlier: Mapping[Hashable, Any], scope: Hashable = None
    ) -> None:
        """`earlier` is what the last build of the same unit used."""
        self._reads, self._shared, self._earlier, self._scope = reads, shared, earlier, scope

    def get(self, key: Hashable, work: Callable[[], T]) -> T:
        scoped = key if self._scope is None else (self._scope, key)
        result: T = self._earlier.get(scoped, _MISSING)
        try:
            result = self._shared.get(key, work if result is _MISSING else lambda: result)
        except NoKeyError:
            self._reads.missed_a_key = True
            raise
        except BaseException as error:
            # The build may get over a program's failure, with a result that another run would not give.
            if type(error) is not InputError:
                self._reads.is_certain = False
            raise
        self._reads.remembered[scoped] = result
        return result

    def within(self, scope: Hashable) -> Memo:
        return RecordingMemo(self._reads, self._shared.within(scope), self._earlier, (self._scope, scope))


class RecordingRedactor(Redactor):
    """Stays with its build, since a value that is filled in later may bring more secrets."""

    def __init__(self, shared: Redactor) -> None:
        self._shared = shared
        self._learned: list[Callable[[], Iterable[str]]] = []

    def teach(self, shared: Redactor) -> None:
        """For another render, which takes the place of the last."""
        self._shared = shared
        for values in self._learned:
            shared.learn(values)

    def learn(self, values: Callable[[], Iterable[str]]) -> None:
        self._learned.append(values)
        self._shared.learn(values)

    def _known(self) -> set[str]:
        return self._shared._known()
