"""Builds a kustomization whose charts depend on more than the repository. shim/helm is the other half."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from keyhaul.build.charts.probing import stubbed_file
from keyhaul.build.charts.renders import Variant, render_live
from keyhaul.build.kustomize.batch import Contents
from keyhaul.build.kustomize.staging import Staging
from keyhaul.model import Manifest, Object
from keyhaul.programs.catalog import find
from keyhaul.programs.staging import write_file

_PRIVATE_NAME = re.compile(rb"\.keyhaul-[0-9a-f]{8}")


def build_live(
    staging: Staging, file: str, contents: Contents, run: Callable[[Contents, dict[str, str]], bytes]
) -> list[Manifest]:
    """`run` builds such contents, with more in its environment."""

    def program(folder: Path, kubeconfigs: Sequence[Object | None], variant: Variant) -> bytes:
        for number, (chart, kubeconfig) in enumerate(zip(staging.live_charts, kubeconfigs, strict=True)):
            own = folder / str(number)
            write_file(own / "calls", b"0\n")
            write_file(own / "version", f"{chart.capabilities.kube_version}\n".encode(errors="replace"))
            write_file(own / "hidden", f"{' '.join(variant.hidden_groups)}\n".encode())
            if kubeconfig:
                write_file(own / "kubeconfig", msgspec.json.encode(kubeconfig))
        files = contents
        if variant.time:
            files = tuple((path, stubbed_file(path, data, variant.time)) for path, data in contents)
        return run(files, {"KEYHAUL_CHARTS": str(folder), "KEYHAUL_HELM": find("helm")})

    # Staged paths have a name in them that differs from process to process.
    key = (
        file,
        *(_PRIVATE_NAME.sub(b"", part) for path, data in contents for part in (ascii(path).encode(), data)),
    )
    return render_live(staging.context, key, file, staging.live_charts, program)
