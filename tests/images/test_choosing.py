import pytest

from keyhaul.errors import InputError
from keyhaul.images.choosing import Built, by_build_time, rank
from keyhaul.images.model import PassedOver, Rule
from keyhaul.images.registry_logins import canonical_name

STAMPED = r"^main-[a-f0-9]+-(?P<ts>\d+)"


@pytest.mark.parametrize(
    ("rule", "tags", "expected"),
    [
        (Rule("semver", "1.x"), "1.9.0 v1.10.0 2.0.0 1.11 1.12.0-rc.1 1.x.x latest", "v1.10.0 1.9.0"),
        (
            Rule("semver", ">=1.0.0-0"),
            "1.0.0-rc.2 1.0.0-rc.10 1.0.0-rc.011 1.0.0-a..b",
            "1.0.0-rc.10 1.0.0-rc.2",
        ),
        (Rule("semver", "*"), "2025.02.03 2025.1.9 20250401", "2025.02.03 2025.1.9"),
        (Rule("semver", "*"), "1.0.0 v1.0.0", "v1.0.0 1.0.0"),
        (Rule("semver", "*", takes_short_versions=True), "1.10 1.10.0 v2 1.9.9", "v2 1.10.0 1.10 1.9.9"),
        (
            Rule("semver", "^1", pattern="^(.*)-slim$", extract="$1"),
            "1.2.0-slim 1.3.0 1.10.0-slim",
            "1.10.0-slim 1.2.0-slim",
        ),
        (Rule("alphabetical"), "a B 10 9", "a B 9 10"),
        (Rule("alphabetical", is_descending=True), "a B 10 9", "10 9 B a"),
        (Rule("numerical"), "9 10 1.5 1e2", "1e2 10 9 1.5"),
        (Rule("numerical", is_descending=True), "9 10", "9 10"),
        (
            Rule("numerical"),
            "1700000000000000001 1700000000000000002",
            "1700000000000000002 1700000000000000001",
        ),
        (
            Rule("numerical", pattern=STAMPED, extract="$ts"),
            "main-f-9 main-b-10 main-a-10 dev-a-11",
            "main-a-10 main-b-10 main-f-9",
        ),
        (Rule("alphabetical", pattern=r"(\w)-(\w)", extract="${2}x$$$1"), "a-z z-a", "a-z z-a"),
        (Rule("alphabetical", pattern=r"(\w)-(\w)", extract="$1x$9$2"), "a-z z-a", "a-z z-a"),
        (Rule("alphabetical", exclusions=(r"\.sig$",)), 'a z.sig z"x', "a"),
        (Rule("digest", "main"), "main next", "main"),
    ],
)
def test_tags_are_ranked(rule, tags, expected):
    assert rank(rule, tags.split()).tags == tuple(expected.split())


def test_each_tag_that_is_passed_over_has_one_reason():
    tags = ["v1.0.0", "v2.0.0", "v3.0.0", "very", "latest", "v1.0.0.sig"]
    assert rank(Rule("semver", "1.x", pattern="^v"), tags, ["sig$"]).passed_over == (
        PassedOver("excluded by sig$", 1, ("v1.0.0.sig",)),
        PassedOver("not matched by ^v", 1, ("latest",)),
        PassedOver("not a version", 1, ("very",)),
        PassedOver("outside the range 1.x", 2, ("v3.0.0", "v2.0.0")),
    )


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        (Rule("numerical"), "the tag nan gives no number"),
        (Rule("semver", "newest"), "not a version or a range"),
        (Rule("alphabetical", pattern="(?=a)"), "not a valid regular expression"),
        (Rule("digest"), "must name one tag"),
    ],
)
def test_a_rule_that_cannot_work_is_an_error(rule, words):
    with pytest.raises(InputError, match=words):
        rank(rule, ["1", "nan"])


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({}, "c b a"),
        ({"prefers_first_name": True}, "c a b"),
        ({"reads_time_labels": True}, "a c b"),
        ({"platforms": ("linux/amd64",)}, "b a c"),
        ({"platforms": ("linux/arm",)}, "c"),
        ({"platforms": ("linux/arm/v6", "linux/arm64")}, ""),
    ],
)
def test_builds_are_ranked(more, expected):
    builds = {
        "a": [Built("linux/amd64", 2, 9)],
        "b": [Built("linux/amd64", 2)],
        "c": [Built("linux/amd64", 1), Built("linux/arm/v7", 3)],
        "d": [Built("linux/amd64", None)],
    }
    assert by_build_time(Rule("newest-build", **more), builds).tags == tuple(expected.split())


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("nginx", "docker.io/library/nginx"),
        ("acme/web", "docker.io/acme/web"),
        ("index.docker.io/nginx", "docker.io/library/nginx"),
        ("localhost/web", "localhost/web"),
        ("Registry:5000/web", "registry:5000/web"),
    ],
)
def test_canonical_names(name, expected):
    assert canonical_name(name) == expected
