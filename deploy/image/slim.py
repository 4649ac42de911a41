"""Takes from the image's environment what keyhaul never uses there. Run it with that environment's Python."""

import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Collection, Iterable
from pathlib import Path

# Those that keyhaul calls, and those of botocore's own credential chain.
AWS_SERVICES = {"ecr", "ecr-public", "kms", "signin", "sso", "sso-oidc", "sts"}
CEL_EXTENSIONS = {"ext_encoders", "ext_optional", "ext_strings"}
LUA_VERSIONS = {"lua51", "lua52"}

PACKAGES = Path(sysconfig.get_path("platlib"))
PROGRAMS = Path(sys.prefix, "programs")


def remove(paths: Iterable[Path]) -> None:
    for path in list(paths):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()


def keep_only(paths: Iterable[Path], names: Collection[str]) -> None:
    found = {path.name.partition(".")[0]: path for path in paths}
    if missing := set(names) - found.keys():
        sys.exit(f"the image would lack {', '.join(sorted(missing))}")
    remove(path for name, path in found.items() if name not in names)


def main() -> None:
    # The package installer has done its work.
    remove([PACKAGES / "rattler", *PACKAGES.glob("py_rattler*")])
    keep_only(PACKAGES.glob("botocore/data/*/"), AWS_SERVICES)
    keep_only(PACKAGES.glob("cel_expr_python/ext/*.so"), CEL_EXTENSIONS)
    keep_only(PACKAGES.glob("lupa/*.so"), LUA_VERSIONS)
    for pattern in ("include", "lib/*.a", "lib/pkgconfig", "lib/terminfo"):
        remove(PROGRAMS.glob(f"*/{pattern}"))
    for name in ("doc", "info", "locale", "man", "terminfo"):
        remove(PROGRAMS.glob(f"*/share/{name}"))
    # Only these two kinds: strip can damage what a packager has patched, such as the Go programs.
    libraries = [*PACKAGES.rglob("*.so"), *PROGRAMS.glob("*/lib/libstdc++.so.*.*")]
    own = [file for file in libraries if not file.parent.name.endswith(".libs")]
    subprocess.run(["strip", "--strip-unneeded", *own], check=True)


if __name__ == "__main__":
    main()
