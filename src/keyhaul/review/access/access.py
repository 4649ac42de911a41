"""Makes the report."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from keyhaul.activity import doing
from keyhaul.errors import InputError, KeyhaulError, format_key_path
from keyhaul.problems import Problem, storable
from keyhaul.review.access.exposure import Exposure, InClear, Source
from keyhaul.review.access.history import Place
from keyhaul.review.access.leaver import Leaver, check_asked
from keyhaul.review.access.loot import git_crypt_keys_in, keys_in
from keyhaul.review.access.reach import Reach
from keyhaul.review.access.readers import by_cluster, by_file, reader_of
from keyhaul.review.access.remnants import Remnants
from keyhaul.review.access.result import AccessReport, Because, ExposedValue, Unknown, ValueInUse
from keyhaul.review.access.survey import Current, Survey
from keyhaul.review.access.values import Value
from keyhaul.review.access.versions import GIT_CRYPT, Layer
from keyhaul.secrets.opener import Opener

_NO_KEY_HINT = "give a key that opened it then with --keys"
_REMNANT = "it has changed, but still has words that the key could read"
_SHORT = "it is short, and stands in a text that the key could read"
_JUDGE_HINT = "if that gives no secret away, name it with --accept-unknown"


@dataclass(frozen=True)
class Question:
    keys: Sequence[str] = ()
    not_secret: Sequence[str] = ()
    """Globs of FILE:KEYPATH."""
    accepted: Sequence[str] = ()
    """Globs of FILE or FILE@COMMIT, for versions that stay unknown."""


class _Use(NamedTuple):
    file: Current
    value: Value


def access(target: Path, opener: Opener, question: Question) -> AccessReport:
    check_asked(question.keys)
    report, warnings = AccessReport(), list[KeyhaulError]()
    with ExitStack() as cleanup:
        survey = Survey(target, opener, cleanup)
        if question.keys or any(_in_use(survey)):  # with no key at hand there is no age to tell
            survey.open_history()
        survey.directory.add_layers(survey.layers, opener.keyring)
        report.files, report.commits = list(by_file(survey)), survey.commits
        unknown = [_unknown(doubt, each.place) for each in survey.versions for doubt in each.doubts]
        ages = _Ages(survey, is_whole=not (unknown or survey.unknown))
        report.values = [ages.described(each) for each in _in_use(survey) if each.file.is_on_disk]
        if question.keys:
            unknown += _find_exposed(report, survey, question, ages, warnings)
        elif report.files:
            report.clusters = by_cluster(survey, report.files, warnings)
            if not report.values and (closed := {each.closed for each in survey.layers if each.closed}):
                unknown = [each for each in unknown if each.reason not in closed]
                warnings.append(
                    InputError("no key opens these files, so no ages are shown", hint="use --keys")
                )
    unknown = list(dict.fromkeys([*survey.unknown, *unknown]))
    count = len(unknown) + len(report.exposed)
    report.unknown = [each for each in unknown if not _is_accepted(each, question.accepted)]
    report.exposed = [each for each in report.exposed if not _is_no_secret(each, question.not_secret)]
    report.accepted = count - len(report.unknown) - len(report.exposed)
    if question.keys and not (report.exposed or report.unknown):  # the network is needed only to say "out"
        unfetched = list(survey.unfetched())
        report.unknown = [each for each in unfetched if not _is_accepted(each, question.accepted)]
        report.accepted += len(unfetched) - len(report.unknown)
    report.ok = not (question.keys and (report.exposed or report.unknown))
    report.warnings = [Problem.of(each) for each in (*opener.keyring.warnings, *warnings)]
    return report


def _in_use(survey: Survey) -> Iterator[_Use]:
    for file in survey.current:
        for layer in file.version.layers if file.version else ():
            yield from (_Use(file, value) for value in layer.values)


class _Ages:
    """A value is as old as the first commit that has it anywhere, so a move or a return is no change."""

    def __init__(self, survey: Survey, *, is_whole: bool) -> None:
        self._is_whole, self._now = is_whole, datetime.now(UTC)
        self._first: dict[tuple[str, bytes], int] = {}
        for layer in (each for each in survey.layers if each.version.place.commit):
            time = layer.version.place.time
            for mark in (mark for value in layer.values for mark in self._marks(value)):
                self._first[mark] = min(time, self._first.get(mark, time))

    @staticmethod
    def _marks(value: Value) -> list[tuple[str, bytes]]:
        return [(value.name if value.is_common(form) else "", form) for form in value.forms]

    def described(self, use: _Use, seen: Place | None = None) -> ValueInUse:
        times = [self._first[mark] for mark in self._marks(use.value) if mark in self._first]
        times += [seen.time] if seen and seen.time else []
        since = datetime.fromtimestamp(min(times), UTC) if times else None
        return ValueInUse(
            file=storable(use.file.path),
            object=use.value.object and storable(use.value.object),
            key_path=storable(format_key_path(use.value.key_path)),
            since=since,
            days=max((self._now - since).days, 0) if since else None,
            may_be_older=not self._is_whole,
            expires=use.value.expiries,
        )


def _reach_of(leaver: Leaver, survey: Survey, warnings: list[KeyhaulError]) -> Reach:
    """With every private key that they could read, and all that those lead to."""
    taken, searched = leaver.take(survey.keys_in_clear), set[Layer]()
    leaver.crypt_keys |= survey.crypt_keys_in_clear
    while True:
        reach = Reach(leaver, survey.layers, survey.crypt_folders, survey.directory)
        layers = [each for each in reach.readable if each not in searched]
        searched.update(layers)
        texts = {text for layer in layers for text in layer.texts}
        texts.update(text for layer in layers for value in layer.values for text in value.decodings)
        more = leaver.take({key for text in texts for key in keys_in(text)})
        files = {file for text in texts for file in git_crypt_keys_in(text)} - leaver.crypt_keys
        if not (more or files):
            break
        leaver.crypt_keys |= files
        taken += more
    if taken:
        names = sorted({reader_of(key, survey.directory).key for key in taken})
        message = "they could read the private half of other keys, which count as theirs"
        warnings.append(InputError(message, details=names, hint="replace those keys too"))
    return reach


def _find_exposed(
    report: AccessReport, survey: Survey, question: Question, ages: _Ages, warnings: list[KeyhaulError]
) -> list[Unknown]:
    layers, uses = survey.layers, list(_in_use(survey))
    leaver = Leaver(question.keys, survey.directory)
    reach = _reach_of(leaver, survey, warnings)
    exposure = Exposure(each.value for each in uses)
    with doing("comparing the values"):
        exposure.add_layers(reach.readable)
        for place, data in survey.public_texts():
            exposure.add_clear(data, place)
        found = [(each, exposure.found[each.value]) for each in uses if each.value in exposure.found]
        in_clear = InClear(layers)
        for file in survey.current:
            source = Source(Because.CLEAR, Place(file.path, file.commit))
            found += [(_Use(file, value), source) for value in in_clear.values_in(file.data, file.path)]
        unlisted = [each for each in uses if each.value not in exposure.found]
        remnants = Remnants(value for layer in reach.readable for value in layer.values)
        edited = remnants.among(each.value for each in unlisted)
    reasons = {**dict.fromkeys(exposure.suspected, _SHORT), **dict.fromkeys(edited, _REMNANT)}
    doubtful = [(ages.described(each), reasons[each.value]) for each in unlisted if each.value in reasons]
    exposed: dict[object, ExposedValue] = {}
    for use, source in sorted(found, key=lambda each: (each[0].file.path, not each[0].file.is_on_disk)):
        each = ExposedValue(
            **structs.asdict(ages.described(use, None if source.is_part else source.place)),
            because=source.because,
            partly=source.is_part,
            seen_in=storable(source.place.path) or None,
            seen_at=source.place.commit,
            only_in_head=not use.file.is_on_disk,
        )
        exposed.setdefault((each.file, each.object, each.key_path), each)
    report.exposed = list(exposed.values())
    report.keys = list(dict.fromkeys(reader_of(key, survey.directory) for key in leaver.keys.values()))
    if shared := sorted({storable(each.version.place.path) for each in reach.shared}):
        message = "the key was in too few key groups to open some files alone"
        warnings.append(InputError(message, details=shared[:10], hint="repeat --key to count keys together"))
    if any(each.scheme == GIT_CRYPT and each not in reach.readable for each in layers):
        message = "git-crypt keeps no record of keys that were exported"
        warnings.append(InputError(message, hint="if they were given one, add `--key git-crypt`"))
    hint = "check its spelling; `keyhaul access` lists today's keys and their names"
    return [
        *(Unknown(f"the history has no key {storable(each)}", hint=hint) for each in leaver.not_found),
        *(_unknown(doubt, layer.version.place) for layer, doubt in reach.doubts.items()),
        *(
            Unknown(reason, f"{each.file}:{each.key_path}", hint=_JUDGE_HINT)
            for each, reason in doubtful
            if not _is_no_secret(each, question.not_secret)
        ),
    ]


def _unknown(reason: str, place: Place) -> Unknown:
    hint = _NO_KEY_HINT if reason.startswith("no key") else None
    return Unknown(storable(reason), storable(place.path), place.commit, hint)


def _matches(text: str, glob: str) -> bool:
    """Key paths have brackets, so only * and ? are special."""
    return fnmatchcase(text, glob.replace("[", "[[]"))


def _is_accepted(unknown: Unknown, globs: Sequence[str]) -> bool:
    """What concerns the whole clone, or the key, cannot be accepted."""
    if unknown.file is None:
        return False
    versions = (f"{glob}*" for glob in globs if "@" in glob and unknown.commit)
    return any(_matches(unknown.file, glob) for glob in globs) or any(
        _matches(f"{unknown.file}@{unknown.commit}", glob) for glob in versions
    )


def _is_no_secret(value: ValueInUse, globs: Sequence[str]) -> bool:
    return any(_matches(f"{value.file}:{value.key_path}", glob) for glob in globs)
