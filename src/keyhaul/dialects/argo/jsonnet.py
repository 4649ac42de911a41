"""The Jsonnet options of a directory source."""

from functools import cache

from keyhaul.build.context import Context
from keyhaul.build.jsonnet.render import JsonnetOptions
from keyhaul.build.path_options import JsonnetVariable
from keyhaul.build.place import Place
from keyhaul.build.schema import Spec, read_spec
from keyhaul.dialects.argo.build import ApplicationBuild, FedSource
from keyhaul.dialects.argo.spec import Name, Source
from keyhaul.masking.feed import Feed


class _Variable(Spec, frozen=True):
    name: Name
    value: str = ""
    code: bool = False


class _Jsonnet(Spec, frozen=True):
    ext_vars: tuple[_Variable, ...] = ()
    tlas: tuple[_Variable, ...] = ()
    libs: tuple[str, ...] = ()


def jsonnet_options(
    context: Context, build: ApplicationBuild, fed: FedSource, folder: Place, where: str
) -> JsonnetOptions:
    def read(source: Source) -> tuple[_Jsonnet, list[str]]:
        return read_spec(source.directory.jsonnet, _Jsonnet, where=f"{where}.directory.jsonnet")

    @cache
    def written(gives_decoys: bool) -> list[JsonnetVariable]:
        spec, _ = read(fed(Feed(gives_decoys=gives_decoys)))
        return [
            JsonnetVariable(each.name, each.value, each.code, is_argument)
            for is_argument, listed in ((False, spec.ext_vars), (True, spec.tlas))
            for each in listed
        ]

    def expanded(each: JsonnetVariable) -> JsonnetVariable:
        is_secret = each not in written(True)
        return each._replace(value=build.expand_value(context, source, each.value, is_secret=is_secret))

    def variables(feed: Feed) -> list[JsonnetVariable]:
        return list(map(expanded, feed.either(written(False), written(True)))) if written(False) else []

    source = fed(Feed())
    spec, unknown = read(source)
    build.not_honoured.extend(unknown)
    root = Place(folder.files, "")
    libraries = [root.follow(each.lstrip("/")).path for each in spec.libs]
    return JsonnetOptions([folder.path, *libraries], variables)
