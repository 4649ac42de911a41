"""Checks the tests' recorded ResourceSets against the real CLI: python -m compare.resource_sets PROGRAM."""

import subprocess
import sys
import tempfile
from pathlib import Path

from keyhaul.yamlio.objects import dump_yaml, load_yaml
from tests.support.resource_sets import OPERATOR, resource_set


def built(program, case, folder):
    (folder / "set").write_text(resource_set("my-set", metadata={"namespace": "apps"}, **case["spec"]))
    (folder / "providers").write_text(dump_yaml(case.get("providers", ())))
    more = ["--inputs-from-provider=providers"] * ("providers" in case)
    command = [Path(program).absolute(), "build", "rset", "--filename=set", *more]
    finished = subprocess.run(command, cwd=folder, capture_output=True, timeout=60, check=False)
    if finished.returncode:
        return None
    objects = list(filter(None, load_yaml(finished.stdout or finished.stderr)))
    for metadata in (each["metadata"] for each in objects):
        for name in ("name", "namespace"):
            del metadata["labels"][f"resourceset.{OPERATOR}/{name}"]
        for part in ("labels", "annotations"):
            if metadata.get(part) == {}:
                del metadata[part]
    return objects


if __name__ == "__main__":
    cases = load_yaml(Path("tests/dialects/resource_sets.yaml").read_bytes())
    with tempfile.TemporaryDirectory() as name:
        wrong = [each["case"] for each in cases if built(sys.argv[1], each, Path(name)) != each["objects"]]
    sys.exit(f"the operator builds these otherwise: {', '.join(wrong)}" if wrong else 0)
