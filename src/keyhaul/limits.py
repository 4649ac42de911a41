"""Bounds on input, well above real use. docs/limits.md lists them for users."""

FILE_BYTES = 64 * 2**20
FILES = 200_000
NESTING = 200
ALIAS_VALUES = 500_000
SYMLINK_HOPS = 40
SUBMODULE_DEPTH = 8
KUSTOMIZATION_DEPTH = 50
SUBCHART_DEPTH = 10
CHART_BYTES = 100 * 2**20
