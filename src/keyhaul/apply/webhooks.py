"""Admission webhooks whose backends arrive in the same sync."""

from collections.abc import Sequence

from keyhaul.errors import KeyhaulError
from keyhaul.kube.errors import ApiError
from keyhaul.model import ObjectId, dig
from keyhaul.tree.targets import Target


def is_webhook_outage(error: KeyhaulError) -> bool:
    return (
        isinstance(error, ApiError)
        and error.temporary
        and "failed calling webhook" in error.causes[0].message
    )


def backends_of(configurations: Sequence[Target], applied: Sequence[Target]) -> list[Target]:
    """The workloads behind the webhooks that fail closed."""
    services = {
        ObjectId("", "Service", str(dig(service, "namespace")), str(dig(service, "name")))
        for target in configurations
        if isinstance(webhooks := target.body.get("webhooks"), list)
        for webhook in webhooks
        if dig(webhook, "failurePolicy") != "Ignore" and (service := dig(webhook, "clientConfig", "service"))
    }
    selectors = [
        (target.id.namespace, selector)
        for target in applied
        if target.id in services and (selector := dig(target.body, "spec", "selector"))
    ]
    return [
        target
        for target in applied
        if target.id.group == "apps"
        and (labels := dig(target.body, "spec", "template", "metadata", "labels"))
        if any(
            namespace == target.id.namespace and selector.items() <= labels.items()
            for namespace, selector in selectors
        )
    ]
