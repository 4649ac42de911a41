"""The status page: one document, whose policy allows only its own style and script."""

import base64
import hashlib
import re
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from keyhaul.agent.status import AgentStatus
from keyhaul.agent.web import view
from keyhaul.state.report import WRITES

_STYLE, _SCRIPT = (
    files(__package__).joinpath("assets", name).read_text("utf-8") for name in ("page.css", "page.js")
)
# Controls, marks that reorder the text around them, and bytes that are not UTF-8.
_INVISIBLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def _source(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


POLICY = (
    f"default-src 'none'; style-src {_source(_STYLE)}; script-src {_source(_SCRIPT)}; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)

_templates = Environment(
    loader=PackageLoader(__package__, "assets"),
    autoescape=True,
    auto_reload=False,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {"duration": view.duration, "short": view.short_revision, "counted": view.counted}


def render_page(status: AgentStatus) -> bytes:
    page = _templates.get_template("page.html").render(
        status=status,
        verdict=view.verdict(status),
        tree=view.unit_tree(status.units),
        key_groups=view.key_groups(status.decrypted),
        writes=WRITES,
        style=Markup(_STYLE),
        script=Markup(_SCRIPT),
    )
    return _INVISIBLE.sub(lambda found: ascii(found[0])[1:-1], page).encode()
