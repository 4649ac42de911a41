"""Where an Application's images are written: the repository, the branch and the file."""

import posixpath
from dataclasses import dataclass
from typing import Literal

from keyhaul.build.sources.git import is_being_synced, is_synced_repository
from keyhaul.build.sources.local import local_by_url
from keyhaul.dialects.argo.project import DEFAULT
from keyhaul.dialects.argo.repositories import Repositories, revision_of
from keyhaul.errors import InputError, NotFollowedError
from keyhaul.images.argo.annotations import PREFIX
from keyhaul.images.argo.application import App, WrittenSource
from keyhaul.images.argo.spec import WriteBack
from keyhaul.images.target import Target
from keyhaul.source.login import Login
from keyhaul.source.refs import HEAD, is_full_commit
from keyhaul.source.url import GitUrl

Form = Literal["override", "kustomization", "helmvalues"]

_OWN_SECRET = (
    "write inside its own source, or to another repository with the write-back method git:secret:NAME"
)


@dataclass(frozen=True, repr=False)
class Destination:
    target: Target
    form: Form
    path: str
    """From the repository's root: a file, or a kustomization's folder."""
    source: WrittenSource
    bounds: tuple[str, ...] | None
    """The folders and files that it may write, if a project confines it."""
    own_url: str
    """That of the repository, if the Application has a source there."""
    is_another_branch: bool
    """Than the one that the rendered files stand for."""

    def check(self, resolved: str) -> None:
        if self.bounds is not None and not any(
            not each or resolved == each or resolved.startswith(f"{each}/") for each in self.bounds
        ):
            raise _confined(f"{resolved} is outside its source")


def check_method(written: WriteBack) -> None:
    method = (written.method or "argocd").strip()
    if method == "argocd":
        raise NotFollowedError(
            "no image is updated: the write-back method argocd changes the Application in the cluster, "
            "and keyhaul keeps none there",
            hint=f"to have them committed, set {PREFIX}write-back-method, "
            "or an ImageUpdater's writeBackConfig.method, to git",
        )
    if method not in ("git", "git:repocreds") and not method.startswith("git:secret:"):
        raise InputError("the write-back method is not git, git:repocreds or git:secret:NAME")
    if written.git_config.pull_request is not None:
        raise NotFollowedError(
            "no image is updated: keyhaul opens no pull request",
            hint="remove pullRequest, and set the branch to BASE:TARGET to have the commits pushed to TARGET",
        )


def destination_of(app: App, written: WriteBack) -> Destination:
    git = written.git_config
    word, _, rest = (git.write_back_target or "").strip().partition(":")
    form: Form = "override"
    if word == "kustomization":
        form = "kustomization"
    elif word == "helmvalues" or (word and not posixpath.basename(word).startswith(".argocd-source")):
        form = "helmvalues"
    chosen = _source_for(app, form)
    source = chosen.source
    if source.is_archive and (form != "helmvalues" or not git.repository):
        raise InputError(
            "its chart is not in Git, so there is no file beside it to write to",
            hint="name a Git repository, and a values file in it as the target helmvalues:/PATH",
        )
    if word in ("kustomization", "helmvalues"):
        path = posixpath.join(source.path, rest or ("values.yaml" if word == "helmvalues" else "."))
    else:
        name = app.name if app.namespace == app.family.home else f"{app.namespace}_{app.name}"
        path = word or posixpath.join(source.path, f".argocd-source-{name}.yaml")
        if word and (not word.endswith((".yaml", ".yml")) or "kustomization." in posixpath.basename(word)):
            raise InputError("the write-back target is not kustomization[:FOLDER] or helmvalues[:FILE]")
    url = git.repository or source.repo_url
    own = [
        each
        for each in (chosen, *app.sources)
        if not each.source.is_archive and GitUrl(each.source.repo_url).comparable == GitUrl(url).comparable
    ]
    target, is_bound = _target(app, written, url, own or [chosen] * (not source.is_archive), is_own=bool(own))
    bounds = _bounds(app, own) if is_bound else None
    is_at_hand = (
        not (target.url or target.branch)
        or bool(local_by_url(app.context, url))
        or is_being_synced(app.context, url, revision_of(target.branch))
    )
    return Destination(target, form, _normal(path), chosen, bounds, url if own else "", not is_at_hand)


def _source_for(app: App, form: Form) -> WrittenSource:
    tools = {"kustomization": ["kustomize"], "helmvalues": ["helm", "chart"]}.get(
        form, ["helm", "kustomize", "plugin"]
    )
    able = [each for each in app.sources if form == "helmvalues" or not each.source.is_archive]
    named = [each for tool in tools for each in able if each.written.get(tool) is not None]
    return next(iter([*named, *(each for each in able if each.source.path), *app.sources[:1]]))


def _target(
    app: App, written: WriteBack, url: str, sources: list[WrittenSource], *, is_own: bool
) -> tuple[Target, bool]:
    """And whether it must stay inside its source."""
    base, _, push = (written.git_config.branch or "").strip().partition(":")
    tracked = _branch(sources[0].source.target_revision if sources else "")
    branch = _branch(base) or tracked
    if revision_of(branch).versions or is_full_commit(branch) or branch.startswith("refs/"):
        raise InputError("its targetRevision is not a branch", hint="name the branch to write to")
    context, method = app.context, (written.method or "").strip()
    repositories = Repositories(context, app.lookup, app.spec.project or DEFAULT)
    is_synced = is_synced_repository(context, url)
    if app.project and (refusal := app.project.refusal_of_source(url)):
        raise app.project.error(f"the repository {GitUrl(url)}", refusal)
    secret = method.removeprefix("git:secret:") if method.startswith("git:secret:") else ""
    login = repositories.login_from(url, app.secret(secret)) if secret else repositories.login_for(url)
    has_login = _opens(login, url)
    if secret and not has_login:
        raise InputError(
            f"the Secret {secret} has no login for {GitUrl(url)}",
            hint="SSH needs sshPrivateKey, and HTTPS a password or githubAppPrivateKey",
        )
    # In the synced repository the agent may sign the commit, whoever's login pushes it.
    is_bound = app.is_confined and (is_synced or not secret)
    if is_bound and app.is_tenants and (is_synced or not has_login):
        raise _confined("a tenant has chosen that source")
    if is_bound and not is_own:
        raise _confined(f"{GitUrl(url)} is not among its sources")
    if is_bound and not secret and (push or branch != tracked):
        raise _confined("that branch is not the one of its source")
    if is_synced and not has_login:
        is_same = is_being_synced(context, url, revision_of(branch))
        return Target(branch="" if is_same else branch or HEAD, push_branch=push), is_bound
    return Target(url, None if login == Login() else login, branch, push, is_tenants=app.is_tenants), is_bound


def _branch(revision: str) -> str:
    return "" if revision == HEAD else revision.removeprefix("refs/heads/")


def _opens(login: Login, url: str) -> bool:
    """With a login of the wrong sort, git would fall back on the agent's."""
    scheme = GitUrl(url).scheme
    if scheme in ("http", "https"):
        return bool(login.password or login.token or login.app)
    return scheme == "ssh" and bool(login.identity)


def _bounds(app: App, own: list[WrittenSource]) -> tuple[str, ...]:
    """The folders of its sources in that repository, and the values files that it reads there."""
    found = [each.source.path for each in own if each.source.path]
    refs = {f"${each.source.ref}" for each in own if each.source.ref}
    for each in app.sources:
        for entry in each.source.helm.value_files:
            start, _, rest = (entry := entry.rpartition("://")[2]).partition("/")
            if start in refs:
                found.append(rest)
            elif any(each is other for other in own):
                found.append(posixpath.join(each.source.path, entry))
    return tuple(map(_normal, found))


def _normal(path: str) -> str:
    path = posixpath.normpath(path).lstrip("/")
    return "" if path == "." else path


def _confined(why: str) -> InputError:
    return InputError(f"its project confines it, so it may not write there: {why}", hint=_OWN_SECRET)
