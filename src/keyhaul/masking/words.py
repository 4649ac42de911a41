"""Masks a failing program's or server's words wherever it says something else about decoys."""

import re
from collections.abc import Callable, Iterable, Sequence

from keyhaul.errors import KeyhaulError
from keyhaul.masking.witness import Witness
from keyhaul.redact import MASK

_TOKEN = re.compile(r"""\s+|["'`]|[^\s"'`]+""")
_MOST_TOKENS = 2000
_MASKS = re.compile(rf"{MASK}(?:\s*{MASK})+")
_PLACE = re.compile(
    r"(?:execution error at \(|template: |parse error at \(|YAML parse error on )?"
    r"[\w./-]*templates/[\w./-]+(?::\d+){0,2}\)?:?\s*"
)
_SCHEMA = "values don't meet the specifications"
_SCHEMA_PLACE = re.compile(r"- at '[^']*':|- [\w.]+:")
WITHHELD = "the rest is withheld, because it depends on a secret; `keyhaul render --show-secrets` shows it"


def agreed(lines: Sequence[str], harmless: Sequence[str]) -> list[str]:
    """`lines`, with only the words that `harmless` has in the same order."""
    from difflib import SequenceMatcher

    ours, theirs = (_TOKEN.findall("\n".join(each))[:_MOST_TOKENS] for each in (lines, harmless))
    steps = SequenceMatcher(None, ours, theirs, autojunk=False).get_opcodes()
    kept = (
        "".join(ours[start:end]) if how == "equal" else MASK * (end > start) for how, start, end, *_ in steps
    )
    return _MASKS.sub(MASK, "".join(kept)).splitlines()


def vouch(error: KeyhaulError, decoy_run: Callable[[], bytes], public: Iterable[bytes] = ()) -> None:
    """For a run that was given secrets. `public` are texts of the repository that its words may quote."""
    if not (error.words or (error.key_path and error.subject)):
        return
    output, harmless = b"", KeyhaulError("")
    try:
        output = decoy_run()
    except KeyhaulError as failure:
        harmless = failure
    if not error.words:  # it is about an object that the program printed
        keys = Witness.of(lambda: output).keys.union(map(str, harmless.key_path))
        error.key_path = tuple(
            step if isinstance(step, int) or step in keys else MASK for step in error.key_path
        )
    elif harmless.words and _is_alike(error.words[0], harmless.words[0]):
        error.details = tuple(agreed(error.details, harmless.details))
    else:
        error.details = _from_the_repository(error.words, b"\n".join(public))


def names_a_template(words: Sequence[str]) -> bool:
    return any(_PLACE.search(line) for line in words)


def _is_alike(one: str, other: str) -> bool:
    """A decoy may fail for a reason of its own, at another place."""
    places = [match and match[0] for match in map(_PLACE.match, (one, other))]
    return places[0] == places[1] and one.split()[:1] == other.split()[:1]


def _from_the_repository(lines: Sequence[str], public: bytes) -> tuple[str, ...]:
    """Where it failed, and its message if a template spells that out."""
    if lines[0].startswith(_SCHEMA):
        places = (match[0] for line in lines[1:] if (match := _SCHEMA_PLACE.match(line)))
        return lines[0], *(f"{each} {MASK}" for each in places), WITHHELD
    place = match[0] if (match := _PLACE.match(lines[0])) else ""
    message = lines[0].removeprefix(place)
    if place and not lines[1:] and f'"{message}"'.encode(errors="replace") in public:
        return (lines[0],)
    return *[place.rstrip(": ")] * bool(place), WITHHELD
