"""Commit statuses, comments on pull requests, and GitHub's repository dispatch."""

import hashlib
from dataclasses import replace
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from keyhaul.agent.senders.chat import fenced
from keyhaul.agent.senders.message import Destination, Message, Request
from keyhaul.agent.senders.monitoring import in_words
from keyhaul.errors import InputError, KeyhaulError
from keyhaul.model import dig
from keyhaul.source.url import GitUrl, looks_like_url

_BITBUCKET = "https://api.bitbucket.org/2.0"
_EVENT_TYPE_LENGTH = 100  # GitHub refuses a longer one


def _repository(to: Destination) -> tuple[str, str]:
    """The web server, and the repository's path on it."""
    address = to.needs("address")
    try:
        url = GitUrl(address) if looks_like_url(address) else None
    except KeyhaulError:
        url = None
    if not (url and url.host and (path := url.path.strip("/").removesuffix(".git"))):
        raise InputError("its address is not that of a repository")
    return url.server if url.scheme in ("http", "https") else f"https://{url.host}", path


def _token(to: Destination) -> str:
    return to.token or to.password or to.needs("token")


class _Api(NamedTuple):
    """Of one repository."""

    url: str
    headers: dict[str, str]

    def write(self, path: str, payload: object, method: str = "POST") -> Request:
        return Request.of(f"{self.url}/{path}", payload, self.headers, method=method)

    def comment(self, message: Message, listed_at: str, kept_at: str, editing: str) -> list[Request]:
        """One comment for each thing, which later messages replace."""
        marker = f"<!-- {message.comment_key} -->"
        payload = {"body": f"{marker}\n\n{fenced(message)}"}

        def write(comments: Any) -> Request:
            for each in comments if isinstance(comments, list) else ():
                if str(dig(each, "body")).startswith(marker) and isinstance(number := dig(each, "id"), int):
                    return self.write(f"{kept_at}/{number}", payload, editing)
            return self.write(listed_at, payload)

        return [Request(f"{self.url}/{listed_at}?per_page=100", b"", self.headers, "GET", then=write)]


def _github(to: Destination) -> _Api:
    server, repository = _repository(to)
    host = server.partition("://")[2]
    is_hosted = host == "github.com" or host.endswith(".ghe.com")
    api = f"https://api.{host}" if is_hosted else server if host.startswith("api.") else f"{server}/api/v3"
    headers = {"Authorization": f"Bearer {_token(to)}", "Accept": "application/vnd.github+json"}
    return _Api(f"{api}/repos/{quote(repository)}", headers)


def _gitlab(to: Destination) -> _Api:
    server, project = _repository(to)
    return _Api(f"{server}/api/v4/projects/{quote(project, safe='')}", {"Private-Token": _token(to)})


def _gitea(to: Destination) -> _Api:
    """It may be served below a path."""
    server, path = _repository(to)
    steps = quote(path).split("/")
    url = "/".join((server, *steps[:-2], "api/v1/repos", *steps[-2:]))
    return _Api(url, {"Authorization": f"token {_token(to)}"})


def _status(message: Message) -> dict[str, str]:
    return {"state": message.state, "context": message.status_name, "description": in_words(message.reason)}


def github(to: Destination, message: Message) -> list[Request]:
    if message.state == "pending":
        return []
    return [_github(to).write(f"statuses/{message.commit}", _status(message))]


def gitlab(to: Destination, message: Message) -> list[Request]:
    if message.state == "pending":
        return []
    state = "failed" if message.is_error else "success"
    payload = {"state": state, "name": message.status_name, "description": in_words(message.reason)}
    return [_gitlab(to).write(f"statuses/{message.commit}", payload)]


def gitea(to: Destination, message: Message) -> list[Request]:
    return [_gitea(to).write(f"statuses/{message.commit}", _status(message))]


def _build_status(message: Message, link: str) -> dict[str, str]:
    """A later one with the same key replaces it. Bitbucket takes 40 characters of key."""
    return {
        "key": hashlib.sha1(message.status_name.encode(), usedforsecurity=False).hexdigest(),
        "state": "FAILED" if message.is_error else "SUCCESSFUL",
        "name": f"{message.kind}/{message.name}".lower(),
        "description": in_words(message.reason),
        "url": link,
    }


def bitbucket(to: Destination, message: Message) -> list[Request]:
    if message.state == "pending":
        return []
    username, _, password = _token(to).partition(":")
    if not (username and password):
        raise InputError("its token must be written as USER:PASSWORD")
    server, repository = _repository(to)
    login = replace(to, username=username, password=password).basic_authorization
    url = f"{_BITBUCKET}/repositories/{quote(repository)}/commit/{message.commit}/statuses/build"
    return [Request.of(url, _build_status(message, f"{server}/{repository}"), login)]


def bitbucket_server(to: Destination, message: Message) -> list[Request]:
    if message.state == "pending":
        return []
    server, path = _repository(to)
    *below, marker, project, repository = ["", "", *path.split("/")]
    if marker != "scm":
        raise InputError("its address must end in /scm/PROJECT/REPOSITORY.git")
    api = "/".join((server, *filter(None, below), "rest/api/latest/projects", project, "repos", repository))
    headers = {**(to.authorization or to.basic_authorization), "X-Atlassian-Token": "no-check"}
    status = _build_status(message, f"{server}/{path}")
    status["name"] += f" [{status['description']}]"  # its page shows only the name
    return [Request.of(f"{api}/commits/{message.commit}/builds", status, headers)]


def azure_devops(to: Destination, message: Message) -> list[Request]:
    """It answers a wrong token with 203 and a page to sign in."""
    if message.state == "pending":
        return []
    server, path = _repository(to)
    project, _, repository = quote(unquote(path)).rpartition("/_git/")
    if not project:
        raise InputError("its address must end in /PROJECT/_git/REPOSITORY")
    genre = ":".join(filter(None, (f"{message.system.lower()}cd", message.fields.get("summary"))))
    status = {
        "state": "error" if message.is_error else "succeeded",
        "description": in_words(message.reason),
        "context": {"genre": genre, "name": message.status_name},
    }
    url = f"{server}/{project}/_apis/git/repositories/{repository}/commits/{message.commit}/statuses"
    login = replace(to, username="keyhaul", password=_token(to)).basic_authorization
    return [Request.of(f"{url}?api-version=6.0", status, login, is_refusal=lambda got: got is None)]


def github_comment(to: Destination, message: Message) -> list[Request]:
    return _github(to).comment(message, f"issues/{message.pull_request}/comments", "issues/comments", "PATCH")


def gitlab_comment(to: Destination, message: Message) -> list[Request]:
    notes = f"merge_requests/{message.pull_request}/notes"
    return _gitlab(to).comment(message, notes, notes, "PUT")


def gitea_comment(to: Destination, message: Message) -> list[Request]:
    return _gitea(to).comment(message, f"issues/{message.pull_request}/comments", "issues/comments", "PATCH")


def github_dispatch(to: Destination, message: Message) -> list[Request]:
    event_type = f"{message.kind}/{message.name}.{message.namespace}"[:_EVENT_TYPE_LENGTH]
    return [_github(to).write("dispatches", {"event_type": event_type, "client_payload": message.document})]
