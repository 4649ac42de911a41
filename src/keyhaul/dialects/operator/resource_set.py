"""A ResourceSet: templates, and the inputs that fill them."""

from keyhaul.build.context import Context
from keyhaul.build.lookup import Lookup
from keyhaul.dialects.declaration import Declaration
from keyhaul.errors import NotFollowedError


class ResourceSet(Declaration):
    def render(self, context: Context, lookup: Lookup) -> None:
        raise NotFollowedError("it is a ResourceSet")
