"""What the three dialects of image automation have in common."""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from keyhaul.errors import KeyhaulError

_REFERENCE = re.compile(r"(?P<name>[^@]*?)(?::(?P<tag>[^:/@]*))?(?:@(?P<digest>.*))?", re.DOTALL)


class Image(NamedTuple):
    name: str
    """As it is written, so perhaps with no registry."""
    tag: str = ""
    digest: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        found = _REFERENCE.fullmatch(text)
        assert found
        return cls(found["name"], found["tag"] or "", found["digest"] or "")

    def __str__(self) -> str:
        return self.name + f":{self.tag}" * bool(self.tag) + f"@{self.digest}" * bool(self.digest)


@dataclass(frozen=True, repr=False)
class ImageRepository:
    """One image's tags, as one login sees them."""

    name: str
    subject: str
    """The object that declares it, or else its name. A Receiver asks for it by this."""
    login: Hashable = None
    """A `registry_logins.RegistryLogin`."""
    seconds: float = 300
    timeout: float | None = None
    is_suspended: bool = False
    exclusions: tuple[str, ...] = ()
    """Regular expressions."""
    is_secret: bool = False
    """Its name is stored encrypted, so no error shows it."""


@dataclass(frozen=True, repr=False)
class Rule:
    order: Literal["semver", "alphabetical", "numerical", "newest-build", "digest"]
    """The last in this order is chosen. With `digest` there is one tag, whose content moves."""
    constraint: str = ""
    """For `semver` a range, and for `digest` the tag."""
    is_descending: bool = False
    pattern: str = ""
    """A regular expression that a tag must match."""
    extract: str = ""
    """What is ordered in a tag's place, such as `$ts`."""
    exclusions: tuple[str, ...] = ()
    digests: Literal["never", "if-not-present", "always"] = "never"
    takes_short_versions: bool = False
    """1 and 1.2 are versions too, as for fluxd and Argo CD Image Updater."""
    platforms: tuple[str, ...] = ()
    """OS/ARCH or OS/ARCH/VARIANT, for `newest-build` and `digest`. Empty for any."""
    prefers_first_name: bool = False
    """Of builds of the same time, as fluxd does."""
    reads_time_labels: bool = False
    """A label with the build's date counts before the image's own time."""
    needs_current: bool = False
    """For `newest-build`: as in fluxd, nothing replaces an allowed tag that the registry lacks."""


@dataclass(frozen=True, repr=False)
class Policy:
    subject: str
    repository: ImageRepository
    rule: Rule


class PassedOver(NamedTuple):
    reason: str
    number: int
    examples: tuple[str, ...]


@dataclass(frozen=True, repr=False)
class Choice:
    image: Image | None
    """None if nothing may be written: no tag is allowed, the scan has failed, or it cannot be trusted."""
    passed_over: tuple[PassedOver, ...] = ()
    error: KeyhaulError | None = None


@dataclass(frozen=True, repr=False)
class Place:
    """One automated image in a repository."""

    policy: Policy
    file: str
    line: int | None
    owner: str
    """The object that has it, as KIND/NAMESPACE/NAME. Empty in a file that holds none."""
    current: Image
    """As far as the place has it: where it holds only a tag, the name is the policy's."""
    is_secret: bool = False
    """It is stored encrypted, so no output, log or commit message shows `current`."""
    frozen: str = ""
    """Why it is listed and not updated, such as a lock."""


class Change(NamedTuple):
    place: Place
    new: Image
