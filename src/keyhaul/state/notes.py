"""What an agent keeps in the inventory only so that a standby's page can show it."""

from msgspec import Struct

from keyhaul.problems import Problem
from keyhaul.state.report import DecryptedFile


class Notes(Struct, frozen=True):
    """As the leader's page has them, so without the names of secret folders."""

    warnings: tuple[Problem, ...] = ()
    decrypted: tuple[DecryptedFile, ...] = ()
