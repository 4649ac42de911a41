"""The names by which `ignored_fields` reads paths."""

from keyhaul.build.field_paths import Each, Path, Select, jq_paths, pointer_path

__all__ = ["Each", "Path", "Select", "jq_paths", "pointer_path"]
