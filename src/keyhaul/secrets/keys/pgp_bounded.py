"""Decrypts an OpenPGP file in process, and stops at the size limit however well it was compressed.

pysequoia has no limit of its own, and holds the interpreter's lock while it writes. So the reader
that breaks the pipe has to be another process.
"""

import os
from typing import Any, BinaryIO

import pysequoia

from keyhaul import limits
from keyhaul.errors import LimitError
from keyhaul.programs.process import first_bytes


def decrypt_bounded(message: bytes, decryptor: Any) -> bytes:
    with _in_memory() as source, _in_memory() as plaintext:
        source.write(message)
        source.flush()
        try:
            with first_bytes(limits.FILE_BYTES + 1, plaintext) as pipe:
                pysequoia.decrypt_file(f"/dev/fd/{source.fileno()}", f"/dev/fd/{pipe}", decryptor)
        finally:
            if os.fstat(plaintext.fileno()).st_size > limits.FILE_BYTES:
                raise LimitError(f"the plaintext is larger than {limits.FILE_BYTES // 2**20} MiB") from None
        plaintext.seek(0)
        return plaintext.read()


def _in_memory() -> BinaryIO:
    if not hasattr(os, "memfd_create"):
        raise OSError("only Linux has files without a disk")
    return os.fdopen(os.memfd_create("keyhaul"), "r+b")
