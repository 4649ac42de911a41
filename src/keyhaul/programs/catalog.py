"""Finds a program on PATH, or installs a pinned conda-forge build of it into the user's cache."""

import os
import shutil
from pathlib import Path

from keyhaul.activity import doing
from keyhaul.errors import SetupError, UnavailableError
from keyhaul.programs.cache import cache_folder, exclusive

INSTALL_VARIABLE = "KEYHAUL_INSTALL_PROGRAMS"
_INSTALL_SECONDS = 900

PACKAGES = {
    "cosign": "cosign=3.0.4",
    "etcd": "etcd=3.4.16",
    "gpg": "gnupg=2.5.18",
    "gpgconf": "gnupg=2.5.18",
    "helm": "kubernetes-helm=4.2.0",
    "kustomize": "kustomize=5.8.1",
    "kube-apiserver": "kubernetes-server=1.34.3",
}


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

    try:
        import rattler
    except ImportError:  # as in the image, which has its programs already
        raise SetupError(
            f"cannot install {package}: this copy of keyhaul has no package installer",
            hint="put the program on PATH, or install the Python package py-rattler",
        ) from None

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
