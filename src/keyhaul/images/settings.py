"""What the operator says of image automation."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ImageSettings:
    is_enabled: bool = True
    is_readonly: bool = False
    """Scans go on, and nothing is pushed."""
