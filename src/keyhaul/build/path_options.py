"""What the operator says of a path that is a chart or Jsonnet, in place of a root Application."""

from dataclasses import dataclass
from typing import NamedTuple


class JsonnetVariable(NamedTuple):
    name: str
    value: str
    is_code: bool = False
    is_argument: bool = False
    """Of the top-level function. Otherwise it is for std.extVar."""


class ChartSetting(NamedTuple):
    name: str
    value: str
    is_string: bool = False


@dataclass(frozen=True, repr=False)
class PathOptions:
    namespace: str = "default"
    release_name: str = ""
    values_files: tuple[str, ...] = ()
    """From the chart's folder, or after a slash from the repository's root."""
    chart_settings: tuple[ChartSetting, ...] = ()
    jsonnet: bool = False
    jsonnet_recurse: bool = False
    variables: tuple[JsonnetVariable, ...] = ()
    libraries: tuple[str, ...] = ()

    @property
    def asks_for_chart(self) -> bool:
        return bool(self.release_name or self.values_files or self.chart_settings)

    @property
    def asks_for_jsonnet(self) -> bool:
        return bool(self.jsonnet or self.jsonnet_recurse or self.variables or self.libraries)
