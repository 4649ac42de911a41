"""The cluster as a chart sees it: a version, APIs, and objects to look up."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from keyhaul.model import Object

Accounts = tuple[tuple[str, str], ...]
"""The namespace and name of each ServiceAccount that must be allowed a read. None for keyhaul's rights."""


def user_of(account: tuple[str, str]) -> str:
    return "system:serviceaccount:{}:{}".format(*account)


class Capabilities(NamedTuple):
    kube_version: str = ""
    api_versions: tuple[str, ...] = ()
    """Each group/version, and each group/version/Kind."""

    def or_else(self, other: "Capabilities") -> "Capabilities":
        return Capabilities(self.kube_version or other.kube_version, self.api_versions or other.api_versions)

    def without(self, groups: frozenset[str]) -> "Capabilities":
        left = (each for each in self.api_versions if each.partition("/")[0] not in groups)
        return self._replace(api_versions=tuple(left))


class Reply(NamedTuple):
    """What `lookup` got for one path. Unless the status is 200, the body has only a `message`."""

    status: int
    body: Object


Witness = Callable[[str, Reply], Reply]
"""Sees each reply on its way to helm, and may give another."""


class ChartCluster(Protocol):
    """Its answers hold for one render."""

    def capabilities(self) -> Capabilities | None:
        """None if the command can do without a cluster, and this one does not answer."""

    def replies(self, accounts: Accounts, paths: Sequence[str]) -> list[Reply]: ...

    def serving(
        self, accounts: Accounts, capabilities: Capabilities, witness: Witness
    ) -> AbstractContextManager[Object]:
        """Yields a kubeconfig for helm, with which it can only read."""
