"""Keeps one inventory to one source. Another source would see everything in it as stale."""

import posixpath

from msgspec.structs import replace

from keyhaul.errors import OwnershipError
from keyhaul.render.tree import Rendered
from keyhaul.sync.report import storable
from keyhaul.sync.settings import SyncSettings
from keyhaul.sync.state.inventory import Inventory
from keyhaul.sync.targets import Target


def claim_source(stored: Inventory | None, rendered: Rendered, settings: SyncSettings) -> Inventory:
    origin = rendered.origin
    repository = storable(origin.repository)
    from_root = (
        posixpath.normpath(posixpath.join(origin.prefix, unit.name)) for unit in rendered.units if not unit.id
    )
    paths = tuple(sorted(map(storable, from_root)))
    if stored is None:
        return Inventory(repository=repository, paths=paths)
    if (stored.repository, stored.paths) != (repository, paths) and not settings.adopt:
        raise OwnershipError(
            f"the sync {settings.name} belongs to another source",
            details=[
                f"it has\t{stored.repository}, path {', '.join(stored.paths)}",
                f"this is\t{repository}, path {', '.join(paths)}",
            ],
            hint="give this source its own --name, or pass --adopt to make it the old one's successor",
        )
    return replace(stored, repository=repository, paths=paths)


def claim_namespace(inventory: Inventory, targets: list[Target], settings: SyncSettings) -> Inventory:
    """Switching kubectl's namespace must not move objects, and prune them where they were."""
    default = next(
        (
            each.id.namespace
            for each in targets
            if each.id.namespace
            and not (each.manifest.id.namespace or each.policy.namespace or each.manifest.unsent)
        ),
        "",
    )
    if default and inventory.default_namespace not in ("", default) and not settings.adopt:
        raise OwnershipError(
            f"the sync {settings.name} puts objects that name no namespace into "
            f"{inventory.default_namespace}, but now they would go into {default}",
            hint=f"pass -n {inventory.default_namespace}, or --adopt to move them",
        )
    return replace(inventory, default_namespace=default or inventory.default_namespace)
