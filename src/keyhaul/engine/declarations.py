"""The declarations that the cluster would have under Flux or Argo CD, which are not always those in Git.

keyhaul sends none of them, so the inventory stands in: it notes what each parent has let through.
"""

import hashlib
import hmac
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from keyhaul.dialects.kinds import APP_PROJECT, APPLICATION, APPLICATION_SET
from keyhaul.engine.records import Records
from keyhaul.errors import StateError
from keyhaul.model import FixedDeclarations, Mask, Object
from keyhaul.problems import storable
from keyhaul.state.inventory import UnitRecord
from keyhaul.tree.graph import Node
from keyhaul.tree.targets import Target

_PURPOSE = b"declaration"
_UNSENT = (APPLICATION, APPLICATION_SET, APP_PROJECT)


def accept(records: Records, parent: Node, child: Node) -> bool:
    """For when the parent is synced as far as this child. Returns whether that is news."""
    record = records.lineage.records.get(storable(child.name))
    if not (record and child.manifest and (parent.id or child.manifest.id.group == APPLICATION[0])):
        return False
    digest, is_fixed = _digest(records, child), parent.unit.policy.fixes_declarations
    if (record.accepted, bool(record.declaration)) == (digest, is_fixed):
        return False
    if is_fixed and record.accepted not in ("", digest) and not record.declaration:
        return False  # nobody knows any more what it is to stay as
    declaration = b""
    if is_fixed:
        from keyhaul.state.sealed import sealed

        mask = child.manifest.mask
        kept = child.manifest.body, list(mask.values), list(mask.keys)
        declaration = sealed(kept, records.head.digest_key, _PURPOSE)
        records.must_store()
    records.lineage.records[record.name] = replace(record, accepted=digest, declaration=declaration)
    return record.accepted != digest


def is_accepted(records: Records, child: Node) -> bool:
    if not (record := records.lineage.records.get(storable(child.name))):
        return False
    if record.accepted:
        return record.accepted == _digest(records, child)
    # It was synced under a parent, or by a release, that noted nothing.
    return record.synced is not None or (
        child.is_release and any(each.declared_id == child.id for each in records.entries.values())
    )


def argo_objects(targets: Iterable[Target]) -> tuple[str, tuple[tuple[str, str], ...]]:
    """As `unsent` and `projects` of the record of their unit. The targets' digests are keyed."""
    own = sorted((each.id, each.digest) for each in targets if each.id.type in _UNSENT)
    projects = tuple((key.name, digest[:16]) for key, digest in own if key.type == APP_PROJECT)
    return hashlib.sha256(ascii(own).encode()).hexdigest()[:16], projects


def fixed_declarations(units: Iterable[UnitRecord], digest_key: bytes, parent: str) -> FixedDeclarations:
    from keyhaul.state.sealed import unsealed

    found: dict[str, tuple[Object, Mask] | None] = {}
    for record in units:
        if record.declaration and record.parent == storable(parent):
            if not (kept := unsealed(record.declaration, digest_key, _PURPOSE)):
                raise StateError(f"what the inventory keeps of {record.name} is damaged")
            body, *paths = kept
            found[body["metadata"]["name"]] = body, Mask(*(frozenset(map(tuple, each)) for each in paths))
        elif record.parent == storable(parent) and (record.accepted or record.synced is not None):
            found[record.name.rpartition("/")[2]] = None
    return found


def _digest(records: Records, node: Node) -> str:
    assert node.manifest
    body = msgspec.json.encode(node.manifest.body, order="sorted")
    return hmac.digest(records.head.digest_key, body, "sha256")[:8].hex()
