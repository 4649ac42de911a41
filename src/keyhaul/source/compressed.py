"""gzip, which a few bytes can make fill the memory."""

import io

from keyhaul import limits
from keyhaul.errors import LimitError


def inflated(packed: bytes, what: str) -> bytes:
    import gzip

    data = gzip.GzipFile(fileobj=io.BytesIO(packed)).read(limits.UNPACKED_BYTES + 1)
    check_unpacked(len(data), what)
    return data


def check_unpacked(size: int, what: str) -> None:
    if size > limits.UNPACKED_BYTES:
        raise LimitError(f"{what} unpacks to more than {limits.UNPACKED_BYTES // 2**20} MiB")
