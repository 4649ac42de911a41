"""Runs a plugin's commands. What they print is masked wherever a run on decoys prints something else."""

import base64
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from keyhaul.activity import doing
from keyhaul.build.context import Context
from keyhaul.build.parallel import program_slots
from keyhaul.build.place import Place
from keyhaul.dialects.argo.build import ApplicationBuild, FedSource
from keyhaul.dialects.argo.plugins.definitions import Command, Definition
from keyhaul.dialects.argo.plugins.environment import variables_for
from keyhaul.dialects.argo.plugins.workspace import DecoyPluginWorkspace, PluginWorkspace
from keyhaul.dialects.fluxv1.output import read_output, without_whole_files
from keyhaul.dialects.fluxv1.workspace import Workspace
from keyhaul.errors import CiphertextError, InputError, KeyhaulError, SetupError, UnavailableError
from keyhaul.masking.feed import Feed
from keyhaul.masking.witness import Witness
from keyhaul.masking.words import vouch
from keyhaul.model import Manifest, Skipped
from keyhaul.programs.process import Finished, run
from keyhaul.programs.staging import private_folder
from keyhaul.yamlio.objects import leaves

_NOT_RUN = (126, 127)
"""A shell's statuses for a program that it cannot start."""
_MISSING = "a program that it needs may be missing; add what its sidecar has to keyhaul's image"


@dataclass(frozen=True, repr=False)
class Commands:
    context: Context
    build: ApplicationBuild
    plugin: Definition
    fed: FedSource
    folder: Place

    def discover(self) -> bool:
        """As in Argo CD, a command that fails claims nothing."""
        variables = self._variables(Feed())
        with program_slots, private_folder() as root:
            space = PluginWorkspace(self.folder.path, self.folder.files, root)
            finished = self._run(space, variables, "discover", self.plugin.spec.discover.find)
        if finished.status in _NOT_RUN:
            raise SetupError(f"discover of the plugin {self.plugin.name} cannot be run", hint=_MISSING)
        if finished.status < 0:
            raise UnavailableError(f"discover of the plugin {self.plugin.name} was killed")
        return finished.status == 0 and bool(finished.stdout.removesuffix(b"\n"))

    def generate(self) -> list[Manifest | Skipped]:
        context, variables = self.context, self._variables(feed := Feed())
        has_secrets = bool(feed.secrets)
        try:
            with program_slots, private_folder() as root:
                space = PluginWorkspace(self.folder.path, self.folder.files, root)
                has_secrets |= space.has_secrets
                output = self._output(space, variables)
            found = list(read_output(context, self.folder.path or ".", output, space.encrypted))
        except KeyhaulError as error:
            if has_secrets and not context.settings.shows_secrets:
                vouch(error, self._decoys)
            raise
        if not output.strip():  # a pipeline exits with 0 when its first command fails
            reason = f"the plugin {self.plugin.name} printed nothing"
            passed_on = (each for each in space.encrypted if each.startswith(space.prefix))
            return [
                Skipped(self.folder.path or ".", reason, surprising=True, doubtful=True),
                *(Skipped(each, reason, doubtful=True) for each in passed_on),
            ]
        # An encrypted file that was only passed on has lines, and exact paths.
        made = [each for each in found if isinstance(each, Manifest) and each.line is None]
        if not (made and has_secrets):
            return found
        for each in filter(partial(_holds, space.resealer.recipient), made):
            raise CiphertextError(
                "the plugin has put a SOPS file into it that no key of the cluster could open",
                subject=str(each.id),
                hint="move that file out of the source's folder, and the plugin gets it as it is stored",
            )
        masks = Witness.of(self._decoys).masking(made, context.files.redactor)
        masked = dict(zip(map(id, made), masks, strict=True))
        return [masked.get(id(each), each) for each in found]

    def _variables(self, feed: Feed) -> dict[str, str]:
        return variables_for(self.context, self.build, self.fed, feed)

    def _decoys(self) -> bytes:
        variables = self._variables(Feed(gives_decoys=True))
        with program_slots, private_folder() as root:
            space = DecoyPluginWorkspace(self.folder.files, root)
            return without_whole_files(self._output(space, variables), space.encrypted)

    def _output(self, space: Workspace, variables: dict[str, str]) -> bytes:
        spec = self.plugin.spec
        for step, command in [("init", spec.init)] * bool(spec.init.words) + [("generate", spec.generate)]:
            if (finished := self._run(space, variables, step, command)).status:
                words = finished.stderr.decode(errors="replace").replace(f"{space.tree}/", "")
                error = InputError(
                    f"{step} of the plugin {self.plugin.name} exited with status {finished.status}",
                    details=self.context.files.redactor.scrub(words).splitlines()[-20:],
                    hint=_MISSING if finished.status in _NOT_RUN else None,
                )
                error.words = tuple(words.splitlines()[-20:])
                raise error
        return finished.stdout

    def _run(self, space: Workspace, variables: dict[str, str], step: str, command: Command) -> Finished:
        seconds, what = self.context.settings.build_seconds, f"{step} of the plugin {self.plugin.name}"
        try:
            with doing(f"running {what}"):
                return run(
                    ["/bin/sh", "-c", 'exec "$@"', "sh", *command.words],  # it may be a path from the folder
                    seconds=seconds,
                    env={**space.environment, **variables},
                    cwd=space.tree / self.folder.path,
                    bounded=True,
                )
        except UnavailableError:
            raise UnavailableError(
                f"{what} did not finish within {seconds:g} s and was stopped", hint="raise --build-timeout"
            ) from None


def _holds(text: str, manifest: Manifest) -> bool:
    for _, value in leaves(manifest.body):
        if isinstance(value, str) and len(value) >= len(text):
            with suppress(ValueError):
                if text in value or text.encode() in base64.b64decode(value):
                    return True
    return False
