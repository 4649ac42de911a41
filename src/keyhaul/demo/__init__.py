"""A bundled example repository, its throwaway keys, and one change to it."""

import base64
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from keyhaul.kube.client import connect
from keyhaul.kube.config import ClusterConfig
from keyhaul.kube.resources import SECRETS

_BUNDLE = Path(__file__).parent
KEYS = _BUNDLE / "keys"
NAMESPACE = "shop"


@contextmanager
def example() -> Iterator[Path]:
    """A copy that may be changed. It holds ciphertext only."""
    with tempfile.TemporaryDirectory(prefix="keyhaul-demo-") as folder:
        _copy("example", Path(folder))
        yield Path(folder)


def rotate_password(copy: Path) -> None:
    _copy("change", copy)


def _copy(part: str, destination: Path) -> None:
    # Not copytree, which would also copy the modes of a read-only installation.
    for file in filter(Path.is_file, (_BUNDLE / part).rglob("*")):
        target = destination / file.relative_to(_BUNDLE / part)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)


async def secrets_in_cluster(config: ClusterConfig) -> list[tuple[str, str, str]]:
    """Name, key and value. These values ship with keyhaul, so showing them gives nothing away."""
    async with connect(config) as client:
        return [
            (secret["metadata"]["name"], key, base64.b64decode(value).decode())
            async for secret in client.list(SECRETS, NAMESPACE)
            if secret["type"] == "Opaque"  # not Helm's history
            for key, value in secret["data"].items()
        ]
