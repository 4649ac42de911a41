"""Keys the checksums that ResourceSets take of secrets, so that nobody can try guesses against them."""

import hmac
from collections.abc import Sequence
from dataclasses import replace

from keyhaul.apply.view import ClusterView
from keyhaul.dialects.operator.policy import SetPolicy
from keyhaul.kube.live import read_live
from keyhaul.model import Manifest, ObjectId, Unit
from keyhaul.yamlio.objects import leaves


class Checksums:
    def __init__(self, view: ClusterView, default_namespace: str, key: bytes) -> None:
        self._view, self._namespace, self._key = view, default_namespace, key
        self._done: dict[int, tuple[Manifest, Manifest]] = {}
        """Before and after, by the first one's identity, so that an unchanged build costs no request."""

    async def key(self, units: Sequence[Unit]) -> None:
        earlier, done = self._done, {}
        for unit in units:
            if isinstance(unit.policy, SetPolicy) and unit.policy.sums_secrets:
                for each in unit.manifests:
                    done[id(each)] = earlier.get(id(each)) or (each, await self._keyed(each, unit))
                unit.manifests = [done[id(each)][1] for each in unit.manifests]
        self._done = done

    async def _keyed(self, manifest: Manifest, unit: Unit) -> Manifest:
        """One that the operator left stays while it is right, or a takeover would restart the pods."""
        from keyhaul.dialects.operator.copies import unkeyed_checksums, with_leaf

        if not (checksums := unkeyed_checksums(manifest)):
            return manifest
        view, body = self._view, manifest.body
        own = view.discovery.place(manifest.id, unit.policy.namespace or self._namespace)
        found = await read_live(view.client, view.discovery, [own], metadata_only=False)
        live = dict(leaves(each)) if isinstance(each := found.get(own), dict) else {}
        for path, checksum in checksums.items():
            if live.get(path) != checksum:
                body = with_leaf(body, path, self._stamp(own, checksum))
        return replace(manifest, body=body)

    def _stamp(self, holder: ObjectId, checksum: str) -> str:
        """With the holder, so that nobody can try guesses on an object of their own."""
        return "hmac-sha256:" + hmac.digest(self._key, f"{holder}\0{checksum}".encode(), "sha256")[:16].hex()
