"""Chat services. Each gets the text in a form in which it makes no mention, link or formatting."""

import hashlib
import html
import re
from collections.abc import Callable
from functools import partial
from urllib.parse import quote, urlencode, urlsplit

from keyhaul.agent.senders.message import Destination, Message, Request
from keyhaul.errors import InputError
from keyhaul.model import Object, dig
from keyhaul.problems import shortened

_TEXT_BYTES = 3500  # Telegram and Discord take 4,096 characters
_FIELDS, _FIELD_BYTES = 10, 200  # Discord takes 6,000 in all
_MENTION = re.compile(r"(?<!\w)@(?=[\w*])|@(?=everyone|here)")
_TELEGRAM = "https://api.telegram.org"

_escaped = partial(html.escape, quote=False)


def unmentioned(text: str) -> str:
    return _MENTION.sub("@\u200b", text)


def no_markdown(text: str) -> str:
    return unmentioned(re.sub(r"[\\*_~`|\[\]<>#]", r"\\\g<0>", text))


def _fields(message: Message, escape: Callable[[str], str] = str) -> list[tuple[str, str]]:
    """The revision and the summary come first, since the rest may be cut."""
    ordered = sorted(message.fields.items(), key=lambda each: each[0] not in ("revision", "summary"))
    return [
        (escape(key), shortened(escape(value), _FIELD_BYTES)) for key, value in ordered[:_FIELDS] if value
    ]


def _text(message: Message, escape: Callable[[str], str] = str) -> str:
    return shortened(escape(message.text), _TEXT_BYTES)


def _plain(message: Message) -> str:
    heading = f"{'🚨' if message.is_error else '💫'} {message.title}"
    fields = "".join(f"\n{key}: {value}" for key, value in _fields(message))
    return heading + "\n" + shortened(message.text, max(_TEXT_BYTES - len(fields.encode()), 1000)) + fields


def fenced(message: Message) -> str:
    """As a block of code in Markdown."""
    text = _plain(message)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def _attached(to: Destination, message: Message, escape: Callable[[str], str], colour: str) -> Object:
    summary = shortened(f"{message.title}: {message.text}".partition("\n")[0])
    attachment = {
        "fallback": escape(summary),
        "color": colour,
        "author_name": message.title,
        "text": _text(message, escape),
        "mrkdwn_in": [],
        "fields": [{"title": key, "value": value, "short": False} for key, value in _fields(message, escape)],
    }
    channel = {"channel": to.channel} if to.channel else {}
    return {**channel, "username": to.username or message.reporter, "attachments": [attachment]}


def slack(to: Destination, message: Message) -> list[Request]:
    colour = "danger" if message.is_error else "good"
    payload = _attached(to, message, lambda text: unmentioned(_escaped(text)), colour)
    headers = to.authorization if to.token else {}
    return [Request.of(to.needs("address"), payload, headers, is_refusal=lambda got: dig(got, "ok") is False)]


def discord(to: Destination, message: Message) -> list[Request]:
    """Through its Slack-compatible address, which turns an attachment into an embed."""
    parts = urlsplit(to.needs("address"))
    url = parts._replace(path=parts.path.rstrip("/").removesuffix("/slack") + "/slack").geturl()
    payload = _attached(to, message, no_markdown, "danger" if message.is_error else "good")
    payload.pop("channel", None)
    return [Request.of(url, payload)]


def rocket(to: Destination, message: Message) -> list[Request]:
    colour = "#FF0000" if message.is_error else "#0076D7"
    return [Request.of(to.needs("address"), _attached(to, message, no_markdown, colour))]


def msteams(to: Destination, message: Message) -> list[Request]:
    """A TextRun is the one element of an adaptive card that is not read as Markdown."""

    def block(text: str, **style: str) -> Object:
        return {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": text, **style}]}

    colour = "attention" if message.is_error else "default"
    body = [
        block(message.title, size="large", weight="bolder"),
        *(block(line, color=colour) for line in _text(message).splitlines()),
        *(block(f"{key}: {value}") for key, value in _fields(message)),
    ]
    card = {"type": "AdaptiveCard", "version": "1.4", "body": body, "msteams": {"width": "Full"}}
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
    return [Request.of(to.needs("address"), {"type": "message", "attachments": [attachment]})]


def googlechat(to: Destination, message: Message) -> list[Request]:
    text = _text(message, _escaped)
    text = f'<font color="#ff0000">{text}</font>' if message.is_error else text
    widgets: list[Object] = [{"textParagraph": {"text": text}}]
    widgets += [
        {"keyValue": {"topLabel": key, "content": value}} for key, value in _fields(message, _escaped)
    ]
    card = {
        "header": {"title": message.title, "subtitle": message.reporter},
        "sections": [{"widgets": widgets}],
    }
    return [Request.of(to.needs("address"), {"cards": [card]})]


def webex(to: Destination, message: Message) -> list[Request]:
    room = {"roomId": to.channel} if to.channel else {}
    return [Request.of(to.needs("address"), {**room, "text": _plain(message)}, to.authorization)]


def lark(to: Destination, message: Message) -> list[Request]:
    title, _, text = _plain(message).partition("\n")
    colour = "red" if message.is_error else "turquoise"
    card = {
        "header": {"title": {"tag": "plain_text", "content": title}, "template": colour},
        "elements": [{"tag": "div", "text": {"tag": "plain_text", "content": text}}],
    }
    payload = {"msg_type": "interactive", "card": card}
    return [Request.of(to.needs("address"), payload, is_refusal=lambda got: bool(dig(got, "code")))]


def telegram(to: Destination, message: Message) -> list[Request]:
    """It finds mentions even in plain text."""
    chat, _, thread = to.needs("channel").partition(":")
    payload = {"chat_id": chat, "text": unmentioned(_plain(message))}
    payload |= {"message_thread_id": thread} if thread else {}
    return [Request.of(f"{_TELEGRAM}/bot{quote(to.needs('token'), safe=':')}/sendMessage", payload)]


def matrix(to: Destination, message: Message) -> list[Request]:
    """With `m.mentions`, clients do not search the text for names. A retry has the same transaction."""
    text, room = _plain(message), quote(to.needs("channel"), safe="")
    transaction = hashlib.sha256(f"{message.key} {message.time} {text}".encode()).hexdigest()
    url = (
        f"{to.needs('address').rstrip('/')}/_matrix/client/v3/rooms/{room}/send/m.room.message/{transaction}"
    )
    payload = {"msgtype": "m.text", "body": unmentioned(text), "m.mentions": {}}
    return [Request.of(url, payload, {"Authorization": f"Bearer {to.needs('token')}"}, method="PUT")]


def zulip(to: Destination, message: Message) -> list[Request]:
    channel, _, topic = to.channel.partition("/")
    if not (channel and topic):
        raise InputError("its channel must be written as CHANNEL/TOPIC")
    form = {"type": "stream", "to": channel, "topic": topic, "content": fenced(message)}
    url = urlsplit(to.needs("address"))._replace(path="/api/v1/messages").geturl()
    headers = {**to.basic_authorization, "Content-Type": "application/x-www-form-urlencoded"}
    return [Request(url, urlencode(form).encode(), headers)]
