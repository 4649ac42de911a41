"""The requests that each of Argo CD's services makes of a filled template. No error quotes an option."""

import html
import json
import re
import time
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote, unquote, urlencode, urlsplit

from keyhaul.agent.senders.chat import no_markdown, unmentioned
from keyhaul.agent.senders.delivery import exchange
from keyhaul.agent.senders.mail import Mail, send_mail
from keyhaul.agent.senders.message import Destination, Request
from keyhaul.dialects.argo.notifications.config import Service, option, text_of
from keyhaul.dialects.argo.notifications.templates import as_json, as_text
from keyhaul.errors import InputError, KeyhaulError
from keyhaul.model import Object, dig
from keyhaul.programs.threads import in_thread
from keyhaul.programs.tls import tls_context
from keyhaul.source.github_app import app_token
from keyhaul.state.report import timestamp
from keyhaul.yamlio.objects import load_yaml

_TELEGRAM = "https://api.telegram.org"
_PAGERDUTY = "https://events.pagerduty.com/v2/enqueue"
_FORM = {"Content-Type": "application/x-www-form-urlencoded"}
_MOST_THREADS = 1000

Threads = dict[tuple[str, str, str], tuple[str, str]]
"""Slack's time stamp and channel, by service, recipient and grouping key."""


def escape_for(service: Service) -> Callable[[str], str]:
    """For an error or a commit's message: it is to make no mention, link or formatting."""
    if service.type in ("slack", "googlechat") or (
        service.type == "email" and option(service.options, "html")
    ):
        return lambda text: unmentioned(html.escape(text, quote=False))
    if service.type == "telegram":
        return lambda text: unmentioned(re.sub(r"[_*`\[]", r"\\\g<0>", text))
    if service.type in ("mattermost", "teams", "teams-workflows", "webex", "github"):
        return no_markdown
    return str


@dataclass(frozen=True, repr=False)
class Letter:
    service: Service
    """With its secrets."""
    recipient: str
    filled_message: str
    part: Object
    """The template's part for this service, filled."""
    threads: Threads

    @property
    def message(self) -> str:
        return as_text(self.filled_message)

    def setting(self, name: str, default: str | None = None) -> str:
        if not (value := text_of(self.service.options, name)) and default is None:
            raise InputError(f"the service has no {name}")
        return value or default or ""

    def text(self, *path: str) -> str:
        part = self.part
        for step in path[:-1]:
            part = option(part, step)
        return as_text(text_of(part, path[-1]))

    def texts(self, *names: str) -> dict[str, str]:
        return {name: text for name in names if (text := self.text(name))}

    def entries(self, name: str) -> dict[str, str]:
        found = option(self.part, name)
        return {key: self.text(name, key) for key in found} if isinstance(found, dict) else {}

    def parsed(self, name: str, shape: type = list, part: Any = None) -> Any:
        text = as_json(text_of(part or self.part, name))
        try:
            value = json.loads(text) if text.strip() else shape()
        except (ValueError, RecursionError):
            value = None
        if not isinstance(value, shape):
            raise InputError(f"its template's {name} is not a JSON {'list' if shape is list else 'object'}")
        return value

    def bearer(self, name: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.setting(name)}"}

    @property
    def basic(self) -> dict[str, str]:
        login = option(self.service.options, "basicAuth")
        to = Destination(type="", username=text_of(login, "username"), password=text_of(login, "password"))
        return to.basic_authorization if login else {}

    async def post(self, request: Request) -> Any:
        """Returns the JSON of the answer."""
        answers = []

        def is_refusal(answer: Any) -> bool:
            answers.append(answer)
            return bool(request.is_refusal and request.is_refusal(answer))

        is_lax = option(self.service.options, "insecureSkipVerify") is True
        tls = tls_context(None, None, None, verify=False) if is_lax else None
        await exchange(Destination(type="", tls=tls), lambda: [replace(request, is_refusal=is_refusal)])
        return answers[0]


async def webhook(letter: Letter) -> None:
    url, path = letter.setting("url"), letter.text("path")
    if ".." in re.split(r"[/\\]", unquote(re.split("[?#]", path)[0])):
        raise InputError("its template's path leaves the service's url")
    filled = text_of(letter.part, "body") if letter.part else letter.filled_message
    body = as_json(filled) if filled.lstrip()[:1] in ("{", "[") else as_text(filled)
    listed = option(letter.service.options, "headers") or ()
    headers = {text_of(each, "name"): text_of(each, "value") for each in listed} | letter.basic
    url = f"{url.rstrip('/')}/{path.lstrip('/')}" if path else url
    await letter.post(Request(url, body.encode(), headers, letter.text("method") or "GET"))


async def slack(letter: Letter) -> None:
    form = {"token": letter.setting("token"), "channel": letter.recipient, "text": letter.message}
    if username := letter.text("username") or letter.setting("username", ""):
        form["username"] = username
    if icon := letter.text("icon") or letter.setting("icon", ""):
        form["icon_emoji" if icon.startswith(":") else "icon_url"] = icon
    form |= {name: json.dumps(value) for name in ("attachments", "blocks") if (value := letter.parsed(name))}
    if option(letter.service.options, "disableUnfurl"):
        form |= {"unfurl_links": "false", "unfurl_media": "false"}
    api = letter.setting("apiURL", "https://slack.com/api/").rstrip("/")

    async def call(method: str, **more: str) -> Any:
        body = urlencode(form | more).encode()
        return await letter.post(
            Request(f"{api}/{method}", body, _FORM, is_refusal=lambda got: dig(got, "ok") is False)
        )

    key = letter.service.name, letter.recipient, letter.text("groupingKey")
    thread, policy = letter.threads.get(key), letter.text("deliveryPolicy")
    if not thread:
        answer = await call("chat.postMessage")
        if key[2] and dig(answer, "ts"):
            letter.threads[key] = str(answer["ts"]), str(answer.get("channel") or letter.recipient)
            for oldest in list(letter.threads)[:-_MOST_THREADS]:
                del letter.threads[oldest]
        return
    if policy != "Update":
        more = {"reply_broadcast": "true"} if option(letter.part, "notifyBroadcast") else {}
        await call("chat.postMessage", thread_ts=thread[0], **more)
    if policy in ("Update", "PostAndUpdate"):
        await call("chat.update", ts=thread[0], channel=thread[1])


async def mattermost(letter: Letter) -> None:
    props = {"attachments": letter.parsed("attachments")}
    payload = {"channel_id": letter.recipient, "message": letter.message, "props": props}
    await letter.post(Request.of(f"{letter.setting('apiURL')}/api/v4/posts", payload, letter.bearer("token")))


async def teams(letter: Letter) -> None:
    sections = letter.parsed("sections") + [{"facts": facts} for facts in [letter.parsed("facts")] if facts]
    card = {
        "@type": "MessageCard",
        "context": "https://schema.org/extensions",
        "text": letter.message,
        **letter.texts("title", "summary", "text", "themeColor"),
        "sections": sections,
        "potentialAction": letter.parsed("potentialAction"),
    }
    payload = letter.parsed("template", dict) or card
    await letter.post(Request.of(letter.service.key_for(letter.recipient), payload))


async def teams_workflows(letter: Letter) -> None:
    facts = [
        *letter.parsed("facts"),
        *(fact for each in letter.parsed("sections") for fact in dig(each, "facts") or ()),
    ]
    body: list[Object] = [
        {
            "type": "TextBlock",
            "text": letter.text("title"),
            "size": "Large",
            "weight": "Bolder",
            "wrap": True,
        },
        {"type": "TextBlock", "text": letter.text("text") or letter.message, "wrap": True},
        {
            "type": "FactSet",
            "facts": [{"title": dig(each, "name"), "value": dig(each, "value")} for each in facts],
        },
    ]
    actions = [
        {"type": "Action.OpenUrl", "title": dig(each, "name"), "url": dig(target, "uri")}
        for each in letter.parsed("potentialAction")
        for target in list(dig(each, "targets") or ())[:1]
    ]
    body = [each for each in body if each.get("text") or each.get("facts")]
    card = {"type": "AdaptiveCard", "version": "1.4", "body": body, "actions": actions}
    content = letter.parsed("adaptiveCard", dict) or card
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": content}
    payload = letter.parsed("template", dict) or {"type": "message", "attachments": [attachment]}
    await letter.post(Request.of(letter.service.key_for(letter.recipient), payload))


async def googlechat(letter: Letter) -> None:
    def cards(name: str) -> list[Any]:
        try:
            return list(next(iter(load_yaml(as_json(text_of(letter.part, name)).encode())), None) or ())
        except (KeyhaulError, TypeError):
            raise InputError(f"its template's {name} is not a YAML list") from None

    newer = [{"cardId": str(uuid.uuid4()), "card": each} for each in cards("cardsV2")]
    payload = {name: each for name, each in (("cards", cards("cards")), ("cardsV2", newer)) if each}
    url = letter.service.key_for(letter.recipient)
    if key := letter.text("threadKey"):
        query = urlencode({"threadKey": key, "messageReplyOption": "REPLY_MESSAGE_FALLBACK_TO_NEW_THREAD"})
        url += ("&" if "?" in url else "?") + query
    sent: Object = {**payload} or {"text": letter.message}
    await letter.post(Request.of(url, sent, is_refusal=lambda got: bool(dig(got, "error"))))


async def telegram(letter: Letter) -> None:
    chat, _, thread = letter.recipient.partition("|")
    payload = {"chat_id": chat if chat.startswith("-") else f"@{chat}", "text": letter.message}
    payload |= {"parse_mode": "Markdown"} | ({"message_thread_id": thread} if thread else {})
    await letter.post(
        Request.of(f"{_TELEGRAM}/bot{quote(letter.setting('token'), safe=':')}/sendMessage", payload)
    )


async def webex(letter: Letter) -> None:
    payload = {"toPersonEmail" if "@" in letter.recipient else "roomId": letter.recipient}
    url = letter.setting("apiURL", "https://webexapis.com").rstrip("/") + "/v1/messages"
    await letter.post(Request.of(url, payload | {"markdown": letter.message}, letter.bearer("token")))


async def grafana(letter: Letter) -> None:
    tags = letter.recipient.split("|")
    payload = {"time": int(time.time()) * 1000, "isRegion": False, "tags": tags, "text": letter.message}
    url = letter.setting("apiUrl").rstrip("/") + "/annotations"
    await letter.post(Request.of(url, payload, letter.bearer("apiKey")))


async def alertmanager(letter: Letter) -> None:
    """Its replicas share what one of them has taken."""
    if not (labels := letter.entries("labels")):
        raise InputError("its template has no alertmanager.labels")
    alert = {"labels": labels, "annotations": letter.entries("annotations"), "startsAt": timestamp()}
    alert["generatorURL"] = re.sub(r"^git@([^:]+):", r"https://\1/", letter.text("generatorURL"))
    login = letter.basic or (letter.bearer("bearerToken") if letter.setting("bearerToken", "") else {})
    errors: list[KeyhaulError] = []
    targets = option(letter.service.options, "targets") or ()
    for target in targets:
        url = f"{letter.setting('scheme', 'http')}://{target}{letter.setting('apiPath', '/api/v2/alerts')}"
        try:
            await letter.post(Request.of(url, [alert], login))
        except KeyhaulError as error:
            errors.append(error)
    if len(errors) == len(targets):
        raise errors[0] if errors else InputError("the service has no targets")


async def pagerduty(letter: Letter) -> None:
    if not (facts := letter.texts("summary", "severity", "source", "component", "group", "class")):
        raise InputError("its template has no pagerdutyv2")
    event = {
        "routing_key": letter.service.key_for(letter.recipient),
        "event_action": "trigger",
        "payload": facts,
    }
    more = {"client": "ArgoCD", "client_url": letter.text("url"), "dedup_key": letter.text("dedupKey")}
    await letter.post(Request.of(_PAGERDUTY, event | {key: each for key, each in more.items() if each}))


async def opsgenie(letter: Letter) -> None:
    payload: Object = {
        "message": letter.message,
        **letter.texts("description", "priority", "alias", "note", "entity", "user"),
        "details": letter.entries("details"),
        "responders": [{"type": "team", "id": letter.recipient}],
        "source": "Argo CD",
    }
    for name in ("actions", "tags", "visibleTo"):
        payload[name] = map_texts(option(letter.part, name) or [], as_text)
    host = letter.setting("apiUrl", "api.opsgenie.com")
    url = f"{host if '://' in host else 'https://' + host}/v2/alerts"
    login = {"Authorization": f"GenieKey {letter.service.key_for(letter.recipient)}"}
    await letter.post(Request.of(url, payload, login))


async def email(letter: Letter) -> None:
    mail = Mail(
        host=letter.setting("host"),
        port=letter.setting("port"),
        username=letter.setting("username", ""),
        password=letter.setting("password", ""),
        verifies=option(letter.service.options, "insecure_skip_verify") is not True,
        sender=letter.setting("from"),
        recipients=tuple(map(str.strip, letter.recipient.split(","))),
        subject=letter.text("subject"),
        body=letter.text("body") or letter.message,
        is_html=bool(option(letter.service.options, "html")),
    )
    await in_thread(lambda: send_mail(mail))


async def github(letter: Letter) -> None:
    steps = [name for name in _GITHUB if option(letter.part, name)]
    url, revision = letter.text("repoURLPath"), letter.text("revisionPath")
    path = urlsplit(url).path if "://" in url else url.partition(":")[2] or url
    repository = "/".join(path.strip("/").removesuffix(".git").split("/")[:2])
    if not steps:
        raise InputError("its template has nothing for github")
    if not re.fullmatch(r"[\w-]+/(?!\.\.?$)[\w.-]+", repository) or not re.fullmatch(r"\w[\w.+-]*", revision):
        raise InputError("its template's repoURLPath and revisionPath name no repository and commit")
    base = letter.setting("enterpriseBaseURL", "https://api.github.com").rstrip("/")
    entries = {
        "githubAppID": letter.setting("appID").encode(),
        "githubAppInstallationID": letter.setting("installationID").encode(),
        "githubAppPrivateKey": letter.setting("privateKey").encode(),
        "githubAppBaseURL": base.encode(),
    }
    token = await in_thread(lambda: app_token(entries, 15))
    api = base if base.endswith("/api/v3") or "://api." in base else f"{base}/api/v3"
    headers = {"Authorization": f"Bearer {token}", "Accept": "application/vnd.github+json"}

    async def call(method: str, path: str, payload: object = None) -> Any:
        body = b"" if payload is None else json.dumps(payload).encode()
        return await letter.post(Request(f"{api}/repos/{repository}/{path}", body, headers, method))

    for name in steps:
        await _GITHUB[name](letter, call, revision)


_Call = Callable[..., Awaitable[Any]]


def _description(letter: Letter) -> str:
    return letter.message if len(letter.message) <= 140 else letter.message[:137] + "..."


def _numbers(listed: Any, field: str) -> list[int]:
    found = [dig(each, field) for each in listed] if isinstance(listed, list) else []
    return [each for each in found if isinstance(each, int)]


async def _status(letter: Letter, call: _Call, revision: str) -> None:
    names = {"state": "state", "context": "label", "target_url": "targetURL"}
    payload = {key: letter.text("status", name) for key, name in names.items()}
    await call("POST", f"statuses/{revision}", payload | {"description": _description(letter)})


async def _deployment(letter: Letter, call: _Call, revision: str) -> None:
    part, environment = option(letter.part, "deployment"), letter.text("deployment", "environment")
    found = await call("GET", "deployments?" + urlencode({"ref": revision, "environment": environment}))
    if not _numbers(found, "id"):
        new = {
            "ref": letter.text("deployment", "reference") or revision,
            "environment": environment,
            "required_contexts": option(part, "requiredContexts"),
            "auto_merge": option(part, "autoMerge") is not False,
            "transient_environment": option(part, "transientEnvironment") is True,
        }
        found = [await call("POST", "deployments", {k: each for k, each in new.items() if each is not None})]
    if not (numbers := _numbers(found, "id")):
        raise InputError("GitHub made no deployment")
    names = {
        "state": "state",
        "log_url": "logURL",
        "environment": "environment",
        "environment_url": "environmentURL",
    }
    payload = {key: letter.text("deployment", name) for key, name in names.items()}
    await call("POST", f"deployments/{numbers[0]}/statuses", payload | {"description": _description(letter)})


async def _comment(letter: Letter, call: _Call, revision: str) -> None:
    tag = letter.text("pullRequestComment", "commentTag")
    marker = f"\n<!-- argocd-notifications {tag} -->" if tag else ""
    payload = {"body": letter.text("pullRequestComment", "content")[:65000] + marker}
    for number in _numbers(await call("GET", f"commits/{revision}/pulls"), "number"):
        listed = await call("GET", f"issues/{number}/comments?per_page=100") if tag else None
        if own := _numbers([each for each in listed or () if marker in str(dig(each, "body"))], "id"):
            await call("PATCH", f"issues/comments/{own[0]}", payload)
        else:
            await call("POST", f"issues/{number}/comments", payload)


async def _dispatch(letter: Letter, call: _Call, _: str) -> None:
    payload = letter.parsed("client_payload", dict, option(letter.part, "repositoryDispatch"))
    event_type = letter.text("repositoryDispatch", "event_type")
    await call("POST", "dispatches", {"event_type": event_type, "client_payload": payload})


def map_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: map_texts(each, change) for key, each in value.items()}
    if isinstance(value, list):
        return [map_texts(each, change) for each in value]
    return change(value) if isinstance(value, str) else value


_GITHUB = {
    "status": _status,
    "deployment": _deployment,
    "pullRequestComment": _comment,
    "repositoryDispatch": _dispatch,
}
SERVICES: dict[str, Callable[[Letter], Awaitable[None]]] = {
    "alertmanager": alertmanager,
    "email": email,
    "github": github,
    "googlechat": googlechat,
    "grafana": grafana,
    "mattermost": mattermost,
    "opsgenie": opsgenie,
    "pagerdutyv2": pagerduty,
    "slack": slack,
    "teams": teams,
    "teams-workflows": teams_workflows,
    "telegram": telegram,
    "webex": webex,
    "webhook": webhook,
}
