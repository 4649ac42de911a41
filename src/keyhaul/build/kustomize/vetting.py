"""Refuses text that kustomize would misread, quote in an error, or expand without a limit."""

from keyhaul import limits
from keyhaul.build.kustomize.references import Role
from keyhaul.errors import InputError, LimitError
from keyhaul.yamlio.allowance import Allowance
from keyhaul.yamlio.parse import document_sizes, parse_yaml
from keyhaul.yamlio.scalars import kubectl_dialect
from keyhaul.yamlio.tree import decode

INLINE_PATCHES = dict.fromkeys(("patches.*.patch", "patchesJson6902.*.patch"), Role.PATCH)
_HARMLESS_ALIASES = 10  # these multiply a file by 36 at most, so most files need no second parse


def vetted(data: bytes, role: Role) -> bytes:
    if role is Role.GENERATOR_FILE:
        return data
    text = decode(data)
    if role is not Role.GENERATOR_ENV:
        check_aliases(text)
    return data


def check_values(texts: list[tuple[str, bytes]], allowance: Allowance) -> None:
    """kustomize needs far more memory for a value than keyhaul does, and shares the agent's."""
    left = room = allowance.room()
    most = limits.KUSTOMIZE_DOCUMENT_VALUES
    # Without aliases, no text has more than three values for each byte.
    if 3 * sum(len(text) for _, text in texts) <= min(room, most) and not any(
        b"&" in text for _, text in texts
    ):
        return
    for name, text in texts:
        before = left
        for size in document_sizes(text, min(room, most)):
            if (left := left - size) < 0:
                is_most_of_it = before - left > room // 2
                raise allowance.refuse(room).at(name if is_most_of_it else None)
            if size > most:
                raise LimitError(
                    f"one of its documents holds more than {most:,} values, which is too many for kustomize",
                    file=name,
                    hint="if it is a List, put --- between its objects instead",
                )


def check_aliases(text: str) -> None:
    if "&" in text and text.count("*") > _HARMLESS_ALIASES:
        try:
            parse_yaml(text, kubectl_dialect)
        except LimitError:
            raise
        except InputError:
            return  # kustomize is the judge of that
