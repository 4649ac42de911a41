"""The door through which a program's inputs pass, so that they can be gathered again with decoys."""

from typing import Any, TypeVar

from keyhaul.masking.decoys import Choice, decoy_file, decoyed
from keyhaul.model import Mask
from keyhaul.secrets.file import File

T = TypeVar("T")


class Feed:
    """For one run."""

    def __init__(self, *, gives_decoys: bool = False) -> None:
        self.gives_decoys = gives_decoys
        self.secrets = 0
        """How many of the inputs have held one."""
        self.lacks_a_file = False
        """No key has opened one, so not even its keys are known."""
        self.addresses: set[str] = set()
        """Secret ones, which both runs are given as they are."""

    def file(self, file: File, *, is_env: bool = False) -> File:
        if not file.decryptions:
            return file
        self.secrets += 1
        self.lacks_a_file |= file.is_opaque
        return decoy_file(file, is_env=is_env) if self.gives_decoys else file

    def fields(self, value: Any, mask: Mask, chooses: Choice = lambda _: True) -> Any:
        """Of a spec. `chooses` leaves out the fields that only say where to find something."""
        return self.either(value, decoyed(value, mask, chooses, is_spec=True))

    def either(self, true: T, decoy: T) -> T:
        if true == decoy:
            return true
        self.secrets += 1
        return decoy if self.gives_decoys else true
