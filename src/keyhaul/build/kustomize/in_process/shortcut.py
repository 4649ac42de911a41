"""The way into a build in process, and its result."""

from dataclasses import dataclass

import msgspec

from keyhaul import limits
from keyhaul.build.checks import checked
from keyhaul.build.context import Context
from keyhaul.build.kustomize.batch import Job
from keyhaul.build.kustomize.in_process import layers, version
from keyhaul.model import NOTHING_SECRET, Manifest, Object
from keyhaul.yamlio.allowance import current_tally
from keyhaul.yamlio.doubt import Effort
from keyhaul.yamlio.objects import dump_yaml
from keyhaul.yamlio.tree import count_values


@dataclass(frozen=True, repr=False)
class Printed:
    """Stands for kustomize's output. As JSON it is small in a memo, and no reader can change it."""

    json: bytes
    values: int

    def objects(self) -> list[Object]:
        objects: list[Object] = msgspec.json.decode(self.json)
        return objects

    def __bytes__(self) -> bytes:
        return dump_yaml(self.objects()).encode()

    def manifests(self, context: Context, file: str) -> list[Manifest]:
        """With no masks yet. None of the objects is a List, or is meant to stay local."""

        def read(own: Context) -> list[Manifest]:
            current_tally().add(self.values)
            return [checked(own, Manifest(each, file, None, NOTHING_SECRET)) for each in self.objects()]

        return list(context.remembered(("output", file, self), read))


def build_in_process(context: Context, job: Job) -> Printed | None:
    """None if it is for kustomize to build."""
    if not context.once("the version of kustomize", version.is_reproduced):
        return None
    try:
        with Effort(context.allowance) as effort:
            objects = layers.build(job.contents, job.top, effort)
            printed = Printed(msgspec.json.encode(objects), count_values(objects))
    except Exception:  # mostly a DoubtError. The fuzzer meets any other, and a user gets kustomize's answer
        return None
    # The same objects are longer as YAML, and the limits are for kustomize's output to meet.
    is_modest = len(printed.json) < limits.OUTPUT_BYTES // 4 and printed.values <= limits.file_values()
    return printed if is_modest else None
