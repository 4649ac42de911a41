"""GitOps for Kubernetes in which encrypted configuration just works.

Only the names exported here are public. Every module below is private.
"""

__version__ = "0.1.0"

# Each is imported on first use, since every command starts here. __init__.pyi has the types.
_HOMES = {
    "decrypt": "api.reading",
    "load": "api.reading",
    "render": "api.render",
    "check": "api.check",
    "diff": "api.diff",
    "sync": "api.sync",
    "Rendering": "api.render",
    "Verdict": "review.check.formats",
    "Finding": "review.check.findings",
    "Difference": "review.diff.result",
    "Report": "state.report",
    "Problem": "problems",
    "Secrets": "api.concealed",
    "KeyhaulError": "errors",
    "InputError": "errors",
    "IntegrityError": "errors",
    "NoKeyError": "errors",
}

__all__ = ["__version__", *_HOMES]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list({*__all__, *(name for name in globals() if name.startswith("__"))})
