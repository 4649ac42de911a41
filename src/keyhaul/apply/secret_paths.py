"""Where secrets were applied. Git may forget that while the cluster still has them, and `diff` must not."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from keyhaul.dialects.helm.inputs import Inputs
from keyhaul.dialects.helm.release import Release
from keyhaul.errors import KeyPath
from keyhaul.model import SECRET, Manifest, ObjectId, is_identity
from keyhaul.state.inventory import Entry, Tried
from keyhaul.state.report import Action
from keyhaul.tree.targets import Target
from keyhaul.yamlio.objects import leaves

Pattern = tuple[str, ...]
"""A key path, which also stands for all below it."""
Patterns = tuple[Pattern, ...]

ANY_ITEM = "[]"
SECRET_KEY = "*"
"""As the last step: some keys of this map are themselves secret."""
EVERYTHING: Patterns = ((),)
_MOST_PATTERNS = 32


class SecretPaths:
    """An object's only grow, since a rollback or a second manager can keep an old value."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._known = {each.id: each.secret_paths for each in entries if each.secret_paths is not None}
        self._tried: dict[ObjectId, tuple[Release, Inputs]] = {}
        self._unfinished = {each.id: each.tried for each in entries if each.tried}
        self.has_grown = False
        """If so, it must be stored before the first write, or a crash would leave a secret unrecorded."""

    def of(self, object_id: ObjectId) -> Patterns | None:
        """None if nobody knows."""
        return self._known.get(object_id)

    def inputs_of(self, release: Release) -> Inputs | None:
        """Those that are being tried."""
        return tried[1] if (tried := self._tried.get(release.stored_id)) else None

    def intend(self, targets: Iterable[Target]) -> None:
        for target in targets:
            if (known := self._known.get(target.id)) is not None:
                self._known[target.id] = joined(known, secret_paths(target.manifest))
                self.has_grown |= self._known[target.id] != known

    def applied(self, target: Target, action: Action) -> None:
        """A program's unchanged output may have come to depend on a secret."""
        if action is not Action.UNCHANGED or target.id not in self._known or target.manifest.mask:
            self._known[target.id] = joined(self._known.get(target.id, ()), secret_paths(target.manifest))

    def try_release(self, release: Release, inputs: Inputs) -> None:
        self._tried[release.stored_id] = release, inputs

    def attempt_release(self, release: Release, inputs: Inputs, digest: str, revision: int) -> None:
        """It is stored with the next status, or before helm runs if it replaces another."""
        key = release.stored_id
        kept = self._known.get(key, EVERYTHING) if "--reuse-values" in release.upgrade.flags else ()
        paths = joined(kept, secret_value_paths(release.manifest, inputs))
        tried = Tried(revision=revision, inputs=digest, secret_paths=paths)
        self.has_grown |= self._unfinished.get(key, tried) != tried
        self._unfinished[key] = tried

    def conclude_release(self, stored_id: ObjectId, action: Action) -> None:
        """A release's are those of the revision that its entry names."""
        tried = self._tried.pop(stored_id, None)
        is_new = action in (Action.CREATED, Action.CONFIGURED)
        if tried and (is_new or action is Action.UNCHANGED):
            self._unfinished.pop(stored_id, None)
        if tried and (is_new or (action is Action.UNCHANGED and stored_id not in self._known)):
            kept = self._known.get(stored_id, ()) if "--reuse-values" in tried[0].upgrade.flags else ()
            self._known[stored_id] = joined(kept, secret_value_paths(tried[0].manifest, tried[1]))

    def added_to(self, entries: Mapping[ObjectId, Entry]) -> tuple[Entry, ...]:
        """For storing. It forgets the objects that have left the inventory."""
        self._known = {key: paths for key, paths in self._known.items() if key in entries}
        self._unfinished = {key: tried for key, tried in self._unfinished.items() if key in entries}
        self.has_grown = False
        return tuple(
            replace(entry, secret_paths=self._known.get(key), tried=self._unfinished.get(key))
            for key, entry in entries.items()
        )


def pattern_of(path: KeyPath) -> Pattern:
    """With no index, because list items move."""
    return tuple(
        ANY_ITEM if isinstance(step, int) else step.encode(errors="replace").decode() for step in path
    )


def covers(patterns: Patterns, path: KeyPath) -> bool:
    wanted = pattern_of(path)
    starts = (each[:-1] if each[-1:] == (SECRET_KEY,) else each for each in patterns)
    return any(wanted[: len(start)] == start for start in starts)


def secret_paths(manifest: Manifest) -> Patterns:
    """A Secret's data goes without saying."""
    return joined(_in_object(manifest))


def _in_object(manifest: Manifest) -> Iterator[Pattern]:
    is_secret_kind = manifest.id.type == SECRET
    for path, value in leaves(manifest.body) if manifest.mask else ():
        if end := next((end for end in range(1, len(path) + 1) if path[:end] in manifest.mask.keys), 0):
            holder = path[: end - 1]
            yield (
                *pattern_of(("data",) if is_secret_kind and holder == ("stringData",) else holder),
                SECRET_KEY,
            )
        elif (is_secret_kind and path[0] in ("data", "stringData")) or is_identity(manifest.body, path):
            continue
        elif value is not None and manifest.mask.hides(path):
            yield pattern_of(path)


def secret_value_paths(release: Manifest, inputs: Inputs) -> Patterns:
    """Within a release's values. Secrets in a chart's files or in a post-renderer have no such path."""
    if not inputs.has_secrets:
        return ()
    decoy, rest = inputs.decoy, (inputs.chart.digest, inputs.post_renderers)
    if decoy is None or release.mask.keys or (decoy.chart.digest, decoy.post_renderers) != rest:
        return EVERYTHING
    return joined(pattern_of(path) for path, _ in inputs.secret_values())


def joined(*groups: Iterable[Pattern]) -> Patterns:
    """Too many are cut shorter, which hides more and keeps the inventory small."""
    patterns = {pattern for group in groups for pattern in group}
    of_keys = {each for each in patterns if each[-1:] == (SECRET_KEY,)}
    patterns -= of_keys
    while len(patterns) > _MOST_PATTERNS:
        longest = max(map(len, patterns))
        patterns = {each[: longest - 1] for each in patterns}
    return tuple(sorted(patterns | of_keys))
