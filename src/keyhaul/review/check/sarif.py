"""The result of `check` as SARIF 2.1.0, with the properties that GitHub's code scanning needs."""

import hashlib
import re
from collections import Counter
from urllib.parse import quote

from keyhaul import __version__
from keyhaul.model import Object
from keyhaul.review.check.findings import Code, Finding
from keyhaul.review.check.formats import Verdict, body, from_root, headline
from keyhaul.review.printing import inert

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"


def as_sarif(verdict: Verdict, prefix: str) -> Object:
    seen: Counter[str] = Counter()
    results = []
    for found in verdict.findings:
        file = from_root(found.file, prefix)
        # Without the line, so that an alert outlives an edit above it. Nothing in it derives from a value.
        identity = ascii((found.code, file, found.object, found.key_path))
        seen[identity] += 1
        fingerprint = f"{hashlib.sha256(identity.encode()).hexdigest()[:16]}:{seen[identity]}"
        results.append(_result(found, file, fingerprint))
    driver = {"name": "keyhaul", "version": __version__, "rules": [_rule(code) for code in Code]}
    run = {"tool": {"driver": driver}, "results": results, "properties": {"silenced": verdict.silenced}}
    return {"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}


def _rule(code: Code) -> Object:
    return {
        "id": code.value,
        "name": code.value.title().replace("-", ""),
        "shortDescription": {"text": code.summary},
        "fullDescription": {"text": f"{code.summary}."},
        "help": {"text": f"Each result names its fix. To silence one, pass --ignore {code.value}:PATH."},
        "defaultConfiguration": {"level": code.level},
    }


def _result(found: Finding, file: str, fingerprint: str) -> Object:
    place = {"artifactLocation": {"uri": quote(file)}, "region": {"startLine": found.line}}
    return {
        "ruleId": found.code,
        "ruleIndex": list(Code).index(Code(found.code)),
        "level": found.level,
        "message": {"text": _literal("\n".join([inert(headline(found)), *body(found)]))},
        "locations": [{"physicalLocation": place}],
        "partialFingerprints": {"primaryLocationLineHash": fingerprint},
    }


def _literal(text: str) -> str:
    """In a message, braces mark a placeholder (section 3.11.5) and brackets a link (3.11.6)."""
    return re.sub(r"[\\\[\]]", r"\\\g<0>", text).replace("{", "{{").replace("}", "}}")
