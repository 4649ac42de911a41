"""What the container of kustomize-controller or helm-controller says of the lockdown."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from keyhaul.build.lockdown import Rules
from keyhaul.errors import KeyhaulError
from keyhaul.label_selectors import selects
from keyhaul.model import dig
from keyhaul.yamlio.objects import load_yaml, scalar_text

_TAKE_A_VALUE = (
    *("default-service-account", "default-decryption-service-account", "sops-age-secret"),
    "watch-label-selector",
)
_FALSE = ("0", "f", "F", "false", "FALSE", "False")
_CONTAINER = re.compile(r"/spec/template/spec/containers/0/(args|env)(?:/(-|\d+))?")


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


@dataclass
class Container:
    controller: str
    namespace: str
    args: list[Any] = field(default_factory=list)
    env: list[Any] = field(default_factory=list)

    def rules(self) -> Rules:
        flags = dict(self._flags())  # the last counts

        def is_on(value: str | None) -> bool:
            return value is not None and value not in _FALSE

        age_secret, selector = flags.get("sops-age-secret"), flags.get("watch-label-selector")
        return Rules(
            is_installed=True,
            default_account=flags.get("default-service-account", ""),
            no_cross_namespace_refs=is_on(flags.get("no-cross-namespace-refs")),
            no_remote_bases=is_on(flags.get("no-remote-bases")),
            only_namespace="" if is_on(flags.get("watch-all-namespaces", "true")) else self.namespace,
            selectors=(selector,) if selector else (),
            age_secret=f"{self.namespace}/{age_secret}" if age_secret else "",
            has_age_key=any(str(dig(each, "name")).startswith("SOPS_AGE_") for each in self.env),
            has_decryption_account=bool(flags.get("default-decryption-service-account")),
        )

    def _flags(self) -> Iterator[tuple[str, str]]:
        """As the kubelet and then pflag read them. A switch takes a value only after an equals sign."""
        known = {str(dig(each, "name")): dig(each, "value") for each in self.env}
        texts = (scalar_text(each) for each in self.args if not isinstance(each, dict | list))
        words = (re.sub(r"\$\((\w+)\)", lambda used: str(known.get(used[1]) or used[0]), t) for t in texts)
        for word in words:
            name, has_value, value = word.removeprefix("--").partition("=")
            if word.startswith("--"):
                yield name, value if has_value else next(words, "") if name in _TAKE_A_VALUE else "true"

    def patch(self, patches: Any) -> None:
        """For a Deployment that only Flux's installer has, so an index into its own arguments is unknown.

        Nothing is therefore removed by index.
        """
        for each in listed(patches):
            written, target = dig(each, "patch"), dig(each, "target")
            documents = [written]
            if isinstance(written, str):
                with suppress(KeyhaulError):
                    documents = load_yaml(written.encode(errors="replace"))
            for document in documents:
                named = {"kind": dig(document, "kind"), "name": dig(document, "metadata", "name")}
                if self._is_target(target or named):
                    self._apply(document)

    def _is_target(self, target: Any) -> bool:
        labels = {"app.kubernetes.io/component": self.controller, "app.kubernetes.io/part-of": "flux"}
        labels |= {"app.kubernetes.io/instance": self.namespace, "control-plane": "controller"}
        with suppress(re.error):
            return all(
                re.fullmatch(str(dig(target, key) or ".*"), value)
                for key, value in (("kind", "Deployment"), ("name", self.controller))
            ) and selects(str(dig(target, "labelSelector") or ""), labels)
        return False

    def _apply(self, patch: Any) -> None:
        for container in listed(dig(patch, "spec", "template", "spec", "containers")):
            if dig(container, "name") == "manager":
                self.args = listed(container.get("args", self.args)).copy()
                self.env += listed(container.get("env"))
        for step in listed(patch):
            place, value = _CONTAINER.fullmatch(str(dig(step, "path"))), dig(step, "value")
            if place and dig(step, "op") in ("add", "replace"):
                items = self.args if place[1] == "args" else self.env
                if place[2] is None:
                    items[:] = listed(value)
                else:
                    items.insert(0 if step["op"] == "add" and place[2] != "-" else len(items), value)
