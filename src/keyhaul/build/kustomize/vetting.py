"""Refuses text that kustomize would misread, quote in an error, or expand without a limit."""

from keyhaul.build.kustomize.references import Role
from keyhaul.errors import InputError, LimitError
from keyhaul.yamlio.parse import parse_yaml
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


def check_aliases(text: str) -> None:
    if "&" in text and text.count("*") > _HARMLESS_ALIASES:
        try:
            parse_yaml(text, kubectl_dialect)
        except LimitError:
            raise
        except InputError:
            return  # kustomize is the judge of that
