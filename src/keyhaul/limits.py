"""Bounds on input, well above real use. docs/limits.md lists them for users."""

import os

from keyhaul.errors import LimitError, SetupError

FILE_BYTES = 64 * 2**20
FILES = 200_000
NESTING = 200
ALIAS_VALUES = 500_000
RENDER_VALUES = 3_000_000
"""With these in their costliest form, keyhaul stays within the chart's 1 GiB."""
VALUES_VARIABLE = "KEYHAUL_MAX_VALUES"
KUSTOMIZE_DOCUMENT_VALUES = 150_000
SYMLINK_HOPS = 40
SUBMODULE_DEPTH = 8
KUSTOMIZATION_DEPTH = 50
KUSTOMIZATION_LOADS = 10_000
UNIT_DEPTH = 50
INCLUDES = 100
UNITS = 10_000
SUBCHART_DEPTH = 10
UNPACKED_BYTES = 100 * 2**20
OUTPUT_BYTES = 64 * 2**20
GO_ADDRESS_BYTES = 4 * 2**30
"""Go reserves about half of it at its start. No other limit stops a single large allocation of Go's."""
LIST_INDEXES = 500_000
PLACEHOLDER_DEPTH = 32
PLACEHOLDER_PATTERN = 256
SUBSTITUTED_CHARACTERS = 16 * 2**20


def render_values() -> int:
    if not (given := os.environ.get(VALUES_VARIABLE)):
        return RENDER_VALUES
    if not (given.isascii() and given.isdigit() and len(given) < 16 and int(given)):
        raise SetupError(f"{VALUES_VARIABLE} must be a whole number above 0, such as {2 * RENDER_VALUES}")
    return int(given)


def file_values() -> int:
    return render_values() // 3


def check_size(path: str, size: int) -> None:
    if size > FILE_BYTES:
        raise LimitError(f"the file is larger than {FILE_BYTES // 2**20} MiB", file=path)


def check_count(count: int) -> None:
    if count > FILES:
        raise LimitError(f"the source holds more than {FILES:,} files")
