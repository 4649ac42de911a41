"""What a chart would install, with no cluster."""

from keyhaul.activity import doing
from keyhaul.errors import KeyhaulError
from keyhaul.helm.found import find_releases
from keyhaul.helm.inputs import Inputs, gather_inputs
from keyhaul.helm.program import helm
from keyhaul.helm.release import Release, is_release
from keyhaul.model import Manifest, Unit
from keyhaul.render.context import Context
from keyhaul.render.documents import manifests_in_output
from keyhaul.render.lookup import Lookup
from keyhaul.render.parallel import in_parallel, program_slots
from keyhaul.render.tree import Rendered


def template(
    context: Context, file: str, name: str, namespace: str, inputs: Inputs, *flags: str
) -> list[Manifest]:
    settings = context.settings
    flags += (f"--namespace={namespace}", *(f"--api-versions={each}" for each in settings.api_versions))
    flags += (f"--kube-version={settings.kube_version}",) if settings.kube_version else ()

    def run() -> bytes:
        with (
            program_slots,
            doing(f"templating the chart of {name}"),
            helm(context.files.redactor, [name, namespace]) as program,
        ):
            return program.with_chart(["template"], name, inputs, flags, settings.build_seconds / 3)

    # This also keeps a chart that draws random values from changing its objects on every pass.
    output = context.files.opener.memo.get(("template", name, flags, inputs.digest(b"", namespace)), run)
    return list(manifests_in_output(context, file, output, inputs.trace.is_secret))


def expand_charts(rendered: Rendered, default_namespace: str) -> None:
    """Replaces each HelmRelease by a unit of what it would install."""
    context, found = rendered.context, find_releases(rendered.units, default_namespace)
    lookup = Lookup(rendered.manifests, default_namespace, rendered.redactor)

    def expand(release: Release) -> Unit:
        unit = Unit(str(release.id))
        flags = ["--skip-tests", *["--include-crds"] * (release.install.crds != "Skip")]
        flags += [
            flag for flag in release.install.flags if flag in ("--no-hooks", "--skip-schema-validation")
        ]
        try:
            inputs = gather_inputs(context, lookup, release)
            unit.add(
                template(
                    context, release.manifest.file, release.name, release.target_namespace, inputs, *flags
                )
            )
        except KeyhaulError as error:
            unit.fail(release.blame(error))
        return unit

    expanded = in_parallel(
        expand, [release for _, release in found.releases if release.id not in found.broken]
    )
    for unit in rendered.units:
        unit.manifests = [
            manifest for manifest in unit.manifests if manifest.unsent or not is_release(manifest.id)
        ]
    rendered.units.extend(
        [*expanded, *(Unit(str(each), errors=[error]) for each, error in found.broken.items())]
    )
