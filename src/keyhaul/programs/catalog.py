"""Finds a program on PATH, or installs a pinned conda-forge build of it into the user's cache."""

import fcntl
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from keyhaul.activity import doing
from keyhaul.errors import SetupError, UnavailableError

INSTALL_VARIABLE = "KEYHAUL_INSTALL_PROGRAMS"
_INSTALL_SECONDS = 900

PACKAGES = {
    "etcd": "etcd=3.4.16",
    "gpg": "gnupg=2.5.18",
    "gpgconf": "gnupg=2.5.18",
    "helm": "kubernetes-helm=4.2.0",
    "kustomize": "kustomize=5.8.1",
    "kube-apiserver": "kubernetes-server=1.34.3",
}


def cache_folder() -> Path:
    """Holds Git objects, charts and programs. Nothing decrypted is ever written here."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "keyhaul"
    return Path(os.environ.get("KEYHAUL_CACHE_DIR") or default).absolute()


def find(name: str, *, install_missing: bool = False) -> str:
    if on_path := shutil.which(name):
        return str(Path(on_path).absolute())
    if name not in PACKAGES:
        raise SetupError(f"the program {name} is not on PATH", hint=f"install {name}")
    package = PACKAGES[name]
    if _is_installed(package) or install_missing or os.environ.get(INSTALL_VARIABLE) in ("1", "true"):
        return str(install(package) / name)
    raise SetupError(
        f"the program {name} is not on PATH",
        hint=f"install it, or set {INSTALL_VARIABLE}=1 to have {package} fetched from conda-forge",
    )


def install(package: str) -> Path:
    """Installs a package unless it is there already, and returns its `bin` folder."""
    prefix = _prefix(package)
    if not _is_installed(package):
        with (
            doing(f"installing {package} from conda-forge"),
            exclusive(prefix.parent, _INSTALL_SECONDS),
        ):
            if not _is_installed(package):
                _download(package, prefix)
                (prefix / ".complete").touch()
    return prefix / "bin"


def _prefix(package: str) -> Path:
    return cache_folder() / "programs" / package.replace("=", "-")


def _is_installed(package: str) -> bool:
    return (_prefix(package) / ".complete").exists()


def _download(package: str, prefix: Path) -> None:
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    import rattler

    downloads = prefix.parent / "downloads"

    async def solve_and_install() -> None:
        async with asyncio.timeout(_INSTALL_SECONDS):
            records = await rattler.solve(
                ["conda-forge"],
                [package],
                gateway=rattler.Gateway(cache_dir=downloads / "index"),
                virtual_packages=rattler.VirtualPackage.detect(),
            )
            await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)

    shutil.rmtree(prefix, ignore_errors=True)
    try:
        with ThreadPoolExecutor(1) as pool:  # the caller's thread may have an event loop of its own
            pool.submit(asyncio.run, solve_and_install()).result()
    except Exception as error:  # rattler's errors share no base class
        raise UnavailableError(
            f"could not install {package} from conda-forge",
            details=str(error).splitlines() or [f"no answer within {_INSTALL_SECONDS} s"],
            hint="check the network, or install the program yourself and put it on PATH",
        ) from None


@contextmanager
def exclusive(folder: Path, seconds: float) -> Iterator[None]:
    """Keeps other threads and other keyhaul processes out of a cache folder."""
    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise SetupError(
            f"cannot use the cache folder {folder}: {error.strerror}",
            hint="set KEYHAUL_CACHE_DIR to a folder that you can write to",
        ) from None
    try:
        deadline = time.monotonic() + seconds
        while not try_lock(descriptor):
            if time.monotonic() > deadline:
                raise UnavailableError(f"another process has held {folder} for {seconds:g} s")
            time.sleep(0.05)
        yield
    finally:
        os.close(descriptor)


def try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
