"""The spellings of an image's name."""

from keyhaul.images.registry_logins import canonical_name


def host_and_path(name: str) -> tuple[str, str]:
    """The host is empty if the name has none."""
    first, slash, rest = name.partition("/")
    return (first, rest) if slash and ("." in first or ":" in first or first == "localhost") else ("", name)


def is_same_image(one: str, other: str) -> bool:
    return canonical_name(one) == canonical_name(other)
