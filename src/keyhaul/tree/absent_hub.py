"""What a render knows of the hub in a sync that is run by hand on one of its spokes."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from keyhaul.errors import InputError, KeyhaulError
from keyhaul.model import FixedDeclarations, Object, ObjectId
from keyhaul.tree.tenants import Account


@dataclass(frozen=True)
class AbsentHub:
    """Whatever could change a value or a right is refused, so each unit gets what the hub would give."""

    branch: str
    for_charts: None = None
    is_preview: bool = False
    refused: Mapping[str, list[KeyhaulError]] = field(default_factory=dict)

    def __call__(self, object_id: ObjectId) -> Object | None:
        if not object_id.group and object_id.kind in ("Secret", "ConfigMap"):
            raise only_the_hub_knows(str(object_id))
        return None

    def may_create(self, account: Account, object_id: ObjectId) -> bool:
        raise only_the_hub_knows(f"the rights of {account.namespace}/{account.name}")

    def recorded_branch(self, repository: str) -> str:
        return self.branch

    def fixed_declarations(self, parent: str) -> FixedDeclarations:
        raise only_the_hub_knows(f"the Applications that {parent} has made")


def only_the_hub_knows(what: str) -> InputError:
    return InputError(f"only the hub knows {what}", hint="run the sync on the hub")
