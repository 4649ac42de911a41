"""Opens SOURCE. A cloud's registry gets keyhaul's own identity, whose SDKs stand above `source`."""

from functools import partial
from typing import TYPE_CHECKING

from keyhaul.source import open as plain

if TYPE_CHECKING:
    from keyhaul.source.charts import Server


def _with_identity(server: "Server") -> "Server":
    from keyhaul.secrets.cloud_login import with_login_by_host

    return with_login_by_host(server)


open_source = partial(plain.open_source, lend=_with_identity)
open_pair = partial(plain.open_pair, lend=_with_identity)
open_base = partial(plain.open_base, lend=_with_identity)
