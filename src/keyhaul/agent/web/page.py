"""The status page: one document, whose policy allows only its own style and script."""

import asyncio
import base64
import hashlib
import re
import shlex
import time
from collections.abc import Awaitable, Callable
from importlib.resources import files
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from keyhaul.agent.web import words
from keyhaul.agent.web.address import Query, address
from keyhaul.agent.web.catalog import Catalog, is_same, key_of, object_address, standing
from keyhaul.agent.web.causes import RootCause, last_change, root_causes
from keyhaul.agent.web.facts import Facts
from keyhaul.agent.web.verdict import findings
from keyhaul.agent.web.views import view_of
from keyhaul.programs.threads import in_background

_STYLE, _SCRIPT = (
    files(__package__).joinpath("assets", name).read_text("utf-8") for name in ("page.css", "page.js")
)
# Controls, marks that reorder the text around them, and bytes that are not UTF-8.
_INVISIBLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_FILTERS = (
    "view",
    "q",
    "state",
    "kind",
    "of",
    "in",
    "about",
    "cluster",
    "before",
    "after",
    "blocked",
    "alike",
    "entry",
)


def _source(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


POLICY = (
    f"default-src 'none'; style-src {_source(_STYLE)}; script-src {_source(_SCRIPT)}; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


def _icon(colour: str, mark: str) -> str:
    return "data:image/svg+xml," + quote(
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 16 16">'
        f'<circle cx="8" cy="8" r="8" fill="{colour}"/>'
        f'<path d="{mark}" fill="none" stroke="#fff" stroke-width="1.8" stroke-linecap="round"/></svg>'
    )


# Each has a mark of its own, for those who cannot tell the colours apart.
ICONS = {
    "good": _icon("#1a8a54", "M4.5 8.5l2.5 2.5 4.5-5.5"),
    "bad": _icon("#d23b30", "M5.5 5.5l5 5m0-5l-5 5"),
    "wary": _icon("#b87a00", "M8 4v5m0 3v.1"),
    "busy": _icon("#3d63c9", "M8 4v4l3 2"),
    "unsure": _icon("#6f7882", "M6 6a2 2 0 1 1 2 2v1m0 3v.1"),
}

_templates = Environment(
    loader=PackageLoader(__package__, "assets"),
    autoescape=True,
    auto_reload=False,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "duration": words.duration,
    "short": words.short_revision,
    "counted": words.counted,
    "person": words.person,
    "clipped": words.clipped,
    "kind_and_rest": words.kind_and_rest,
    "number": "{:,}".format,
    "quoted": shlex.quote,
    "standing": standing,
    "key": key_of,
    "object_address": object_address,
}
_templates.globals |= {"address": address, "icons": ICONS, "last_change": last_change}


class Page:
    """Renders in a thread, one answer at a time, so that no number of readers holds up the agent's loop."""

    def __init__(self, look: Callable[[], Awaitable[Facts]]) -> None:
        self._look, self._turn = look, asyncio.Lock()
        self._known: tuple[Facts, Catalog, list[RootCause]] | None = None
        self._broken_since: dict[str, float] = {}

    async def answer(self, query: Query) -> bytes:
        facts = await self._look()
        async with self._turn:
            # Not `in_thread`: that gives way while a Lease is late, which is when the page is needed most.
            return await asyncio.wrap_future(in_background(lambda: self.render(facts, query)))

    def render(self, facts: Facts, query: Query) -> bytes:
        catalog, causes = self._indexed(facts)
        view = view_of(query, facts, catalog, causes)
        page = _templates.get_template(f"{view.template}.html").render(
            view.values,
            view=view,
            query={name: query[name] for name in _FILTERS if name in query},
            facts=facts,
            status=facts.status,
            catalog=catalog,
            causes=causes,
            findings=findings(facts, catalog, causes),
            newly_broken=sorted(self._broken_since.items(), key=lambda each: -each[1])[:3],
            now=time.time(),
            style=Markup(_STYLE),
            script=Markup(_SCRIPT),
        )
        return _INVISIBLE.sub(lambda found: ascii(found[0])[1:-1], page).encode()

    def _indexed(self, facts: Facts) -> tuple[Catalog, list[RootCause]]:
        if not (self._known and is_same(self._known[0], facts)):
            catalog = Catalog(facts)
            self._known = facts, catalog, root_causes(catalog, facts.status.errors)
            broken = (name for each in self._known[2] for name in each.units)
            now = time.time()
            self._broken_since = {name: self._broken_since.get(name, now) for name in broken}
        return self._known[1:]
