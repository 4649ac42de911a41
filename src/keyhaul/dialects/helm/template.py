"""What a chart would install. It sees a cluster only if the render has one."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path

from keyhaul import limits
from keyhaul.activity import doing
from keyhaul.build.charts.chart import Chart
from keyhaul.build.charts.needs import (
    GENERATES,
    NOTHING,
    OF_THE_CLUSTER,
    Needs,
    digest_of_inputs,
    groups_to_doubt,
    needs_of_chart,
    needs_of_values,
)
from keyhaul.build.charts.probing import stubbed_file, stubbed_values
from keyhaul.build.charts.renders import OUTPUTS, LiveChart, Variant, capabilities_for, render_live
from keyhaul.build.cluster import Capabilities
from keyhaul.build.context import Context
from keyhaul.build.documents import manifests_in_output
from keyhaul.build.emitted import emitted_units
from keyhaul.build.lookup import Lookup
from keyhaul.build.parallel import in_parallel, program_slots
from keyhaul.build.rendered import Rendered
from keyhaul.dialects.helm.carrier import is_declaration
from keyhaul.dialects.helm.inputs import Inputs, gather_inputs
from keyhaul.dialects.helm.program import HelmError, helm
from keyhaul.dialects.helm.release import Release, is_release
from keyhaul.dialects.helm.units import release_units, releases_of
from keyhaul.errors import KeyhaulError, LimitError
from keyhaul.masking.witness import Witness
from keyhaul.masking.words import vouch
from keyhaul.model import Manifest, Object, Unit, UnitPolicy


class Templating:
    """Runs `helm template` for one release, on its true inputs or on others."""

    def __init__(self, context: Context, name: str, namespace: str, inputs: Inputs, *flags: str) -> None:
        self._context, self._name, self._namespace, self._inputs = context, name, namespace, inputs
        self._options, self._memo = (*flags, f"--namespace={namespace}"), context.files.opener.memo
        settings = context.settings
        self._written, self._needs = Capabilities(settings.kube_version or "", settings.api_versions), NOTHING
        if settings.cluster:
            chart = inputs.chart
            self._needs = self._memo.get(("needs", chart.digest), lambda: needs_of_chart(chart.members))
            self._needs |= needs_of_values(inputs.values)
        is_curious = self._needs & OF_THE_CLUSTER
        self._found = capabilities_for(context, self._needs, self._written) if is_curious else None
        self._capabilities = self._found or self._written

    @property
    def looks_up(self) -> bool:
        return Needs.LOOKUP in self._needs

    def manifests(self, file: str) -> list[Manifest]:
        if not self._inputs.has_secrets:
            return self._unmasked(file)
        try:
            manifests = self._unmasked(file)
        except KeyhaulError as error:
            if isinstance(error, HelmError):
                error.lacks_a_file = self._inputs.lacks_a_file
            if not self._context.settings.shows_secrets:
                self.vouch(error)
            raise
        return self.witness().masking(manifests, self._context.files.redactor)

    def offline(self, inputs: Inputs, *more: str) -> bytes:
        return self._memo.get(
            (*self._key(inputs), *more), lambda: self._run(inputs, self._capabilities, *more)
        )

    def witness(self, inputs: Inputs | None = None) -> Witness:
        """`inputs` hold no secret. A decoy need not fit the chart's schema."""
        return Witness.of(lambda: self.offline(inputs or self._inputs.public, "--skip-schema-validation"))

    def vouch(self, error: KeyhaulError) -> None:
        decoy = self._inputs.decoy if self._inputs.has_secrets else self._inputs
        vouch(error, lambda: self.offline(self._inputs.public), decoy.chart.members.values() if decoy else ())

    def _key(self, inputs: Inputs) -> tuple[Hashable, ...]:
        digest = inputs.digest(b"", self._namespace)
        return "template", self._name, self._options, self._capabilities, digest, inputs.integers

    def _unmasked(self, file: str) -> list[Manifest]:
        context, inputs, needs, found, memo = (
            self._context,
            self._inputs,
            self._needs,
            self._found,
            self._memo,
        )
        key = self._key(inputs)
        served = found.api_versions if found and not self._written.api_versions else ()
        doubted = memo.get(
            ("groups", key, served), lambda: groups_to_doubt(inputs.chart, needs, inputs.values, served)
        )
        if found is None or not (doubted or needs & (Needs.LOOKUP | GENERATES)):
            return list(manifests_in_output(context, file, self.offline(inputs)))
        described = [self._name, self._namespace, inputs.values]
        digest = memo.get(("inputs", key), lambda: digest_of_inputs(inputs.chart, needs, described))
        chart = LiveChart(digest, needs, self._capabilities, doubted)
        return render_live(context, key, file, [chart], self._run_live)

    def _run(self, inputs: Inputs, seen: Capabilities, *more: str, kubeconfig: Object | None = None) -> bytes:
        context, name = self._context, self._name
        options = [*self._options, *(f"--api-versions={each}" for each in seen.api_versions), *more]
        if seen.kube_version:
            options.append(f"--kube-version={seen.kube_version}")
        with (
            program_slots,
            doing(f"templating the chart of {name}"),
            helm(context.files.redactor, [name, self._namespace], kubeconfig) as program,
        ):
            return program.with_chart(["template"], name, inputs, options, context.settings.build_seconds / 3)

    def _run_live(self, folder: Path, kubeconfigs: Sequence[Object | None], variant: Variant) -> bytes:
        given = _stubbed(self._inputs, variant.time) if variant.time else self._inputs
        seen = self._capabilities.without(variant.hidden_groups)
        if kubeconfigs[0] is None:
            return self._run(given, seen)
        # With its output in files, Helm 4 does not ask the server about the objects.
        outputs = folder / "0" / OUTPUTS
        self._run(
            given, seen, "--dry-run=server", f"--output-dir={outputs / 'files'}", kubeconfig=kubeconfigs[0]
        )
        return _joined_files(outputs)


def template(
    context: Context, file: str, name: str, namespace: str, inputs: Inputs, *flags: str
) -> list[Manifest]:
    return Templating(context, name, namespace, inputs, *flags).manifests(file)


def template_release(
    context: Context, lookup: Lookup, release: Release, *, with_commit: bool = True
) -> list[Manifest]:
    flags = ["--skip-tests", *["--include-crds"] * (release.install.crds != "Skip")]
    flags += [flag for flag in release.install.flags if flag in ("--no-hooks", "--skip-schema-validation")]
    inputs = gather_inputs(context, lookup, release)
    if inputs.suffix and (with_commit or not inputs.suffix.is_commit):
        inputs = inputs.with_suffix()
    return template(context, release.manifest.file, release.name, release.target_namespace, inputs, *flags)


def _stubbed(inputs: Inputs, time: str) -> Inputs:
    members = {name: stubbed_file(name, data, time) for name, data in inputs.chart.members.items()}
    return replace(inputs, chart=Chart.of(members), values=stubbed_values(inputs.values, time))


def _joined_files(folder: Path) -> bytes:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    if sum(path.stat().st_size for path in files) > limits.OUTPUT_BYTES:
        raise LimitError(f"helm printed more than {limits.OUTPUT_BYTES // 2**20} MiB")
    return b"".join(path.read_bytes() for path in files)


def add_emitted(rendered: Rendered, lookup: Lookup) -> set[str]:
    """Lets it find the Secrets and ConfigMaps of the releases that were followed, and names those."""
    units = emitted_units(rendered.units)
    for unit in units.values():
        lookup.add(unit.holders, lookup.default_namespace)
    return set(units)


def expand_charts(rendered: Rendered, default_namespace: str) -> None:
    """Replaces each HelmRelease by a unit of what it would install."""
    found = release_units(rendered.units, default_namespace)
    lookup = Lookup(rendered.manifests, default_namespace, rendered.redactor)
    followed = add_emitted(rendered, lookup)

    def expand(release: Release) -> Unit:
        unit = Unit(str(release.id), policy=UnitPolicy(namespace=release.target_namespace))
        try:
            manifests = template_release(*rendered.surroundings(unit.name, lookup), release)
            unit.add(each for each in manifests if not (unit.name in followed and is_declaration(each)))
        except KeyhaulError as error:
            unit.fail(release.blame(error))
        return unit

    expanded = in_parallel(expand, releases_of(unit for unit in found if not unit.errors))
    for unit in rendered.units:
        unit.manifests = [
            manifest for manifest in unit.manifests if manifest.unsent or not is_release(manifest.id)
        ]
    rendered.units.extend(
        [*expanded, *(Unit(unit.name, errors=unit.errors) for unit in found if unit.errors)]
    )
