"""Packages the chart into a folder. Given an image's repository too, it makes that the chart's default."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from keyhaul.programs.catalog import find

UNSET = '  repository: "" # Required: build it from the Dockerfile.\n'


def main(destination: str, repository: str = "") -> None:
    with tempfile.TemporaryDirectory() as folder:
        chart = shutil.copytree(Path(__file__).with_name("chart"), Path(folder, "chart"))
        if repository:
            before, after = (chart / "values.yaml").read_text().split(UNSET)
            (chart / "values.yaml").write_text(f"{before}  repository: {json.dumps(repository)}\n{after}")
        helm = find("helm", install_missing=True)
        subprocess.run([helm, "package", chart, "--destination", destination], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
