"""Renders a folder in this process."""

from keyhaul.build.context import RenderSettings
from keyhaul.build.rendered import Rendered
from keyhaul.dialects.paths import render
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.opener import Opener
from keyhaul.source.open import open_source
from keyhaul.tree.whole import render_whole


def rendered(repo, *paths, key=None, **settings) -> Rendered:
    with Keyring([getattr(key, "file", key)] if key else []) as keyring:
        return render(open_source(str(repo.path)), Opener(keyring), paths, RenderSettings(**settings))


def followed(repo, *paths, key=None, **settings) -> Rendered:
    with Keyring([getattr(key, "file", key)] if key else []) as keyring:
        return render_whole(open_source(str(repo.path)), Opener(keyring), paths, RenderSettings(**settings))


def bodies(result: Rendered) -> list[dict]:
    assert [(str(error), error.details) for error in result.errors] == []
    return [manifest.body for manifest in result.manifests]


def names(result: Rendered) -> list[str]:
    return [body["metadata"]["name"] for body in bodies(result)]


def failure(result: Rendered) -> str:
    """The one error of a render that gave nothing."""
    assert result.manifests == []
    (error,) = result.errors
    return "\n".join([str(error), *error.details, error.hint or ""])
