"""Installs the pinned programs for the image, and links them beside `keyhaul`."""

import shutil
import sys
from pathlib import Path

from keyhaul.programs.catalog import PACKAGES, cache_folder, install

for name in ("cosign", "gpg", "gpgconf", "helm", "kustomize"):
    Path(sys.prefix, "bin", name).symlink_to(install(PACKAGES[name]) / name)
shutil.rmtree(cache_folder() / "programs/downloads")
