"""What a ResourceSetInputProvider exports."""

import zlib

from keyhaul.build.context import Context
from keyhaul.build.lookup import Lookup
from keyhaul.errors import InputError
from keyhaul.masking.feed import Feed
from keyhaul.model import NOTHING_SECRET, Manifest, Object, ObjectId, dig


def exported_inputs(
    context: Context,
    lookup: Lookup,
    provider_id: ObjectId,
    body: Object,
    manifest: Manifest | None,
    feed: Feed,
) -> list[Object]:
    """As in `status.exportedInputs`. `manifest` is None for a provider that only the cluster has."""
    if dig(body, "spec", "type") != "Static":
        raise InputError(f"the type of {provider_id} is not supported")
    mask = manifest.mask.below("spec", "defaultValues") if manifest else NOTHING_SECRET
    defaults = dig(body, "spec", "defaultValues") or {}
    if not isinstance(defaults, dict):
        raise InputError(f"spec.defaultValues of {provider_id} is not a map")
    return [feed.fields(defaults, mask) | {"id": str(zlib.adler32(provider_id.name.encode()))}]
