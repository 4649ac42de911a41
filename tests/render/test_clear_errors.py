"""Mistakes that are hard to see are named, with their place and the way out."""

import pytest

from keyhaul.build.substitution.grammar import parse
from keyhaul.errors import InputError
from tests.support.forker import forked
from tests.support.manifests import config_map

HEAD = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n"
BLANKS = [
    (HEAD + "\tname: a\n", "line 4 is indented with a tab"),
    (HEAD + "  name: a\n\tlabels: {}\n", "line 5 is indented with a tab"),
    (HEAD + "\u00a0\u00a0name: a\n", "line 4 has a no-break space"),
    (HEAD + "  name:\u00a0a\n  labels: {}\n", "line 4 has a no-break space"),
]


@pytest.mark.parametrize(("text", "hint"), BLANKS)
def test_a_blank_that_is_no_space(repo, text, hint):
    error = forked("render", repo.write({"a.yaml": text}).path, status=1).err
    assert ("a.yaml:" in error, hint in error) == (True, True), error


def test_a_tab_in_a_text_is_not_blamed(repo):
    repo.write({"a.yaml": HEAD + "  name: a\ndata:\n  a: |\n    b\n    \tc\n  d: [\n"})
    assert "indented" not in forked("render", repo.path, status=1).err


@pytest.mark.parametrize(("text", "hint"), BLANKS)
def test_a_nested_kustomizations_file_is_named_from_the_root(repo, text, hint):
    files = {"top/kustomization.yaml": "resources: [c.yaml, ../apps/a, ../apps/b]", "apps/b/c.yaml": text}
    files |= {f"apps/{name}/kustomization.yaml": "resources: [c.yaml]" for name in "ab"}
    files |= {"top/c.yaml": config_map("top"), "apps/a/c.yaml": config_map("a")}
    error = forked("render", repo.write(files).path, "--path", "top", status=1).err
    assert ("./c.yaml" in error, f"hint: apps/b/c.yaml: {hint}" in error) == (False, True), error


@pytest.mark.parametrize(
    ("kind", "use"),
    [("Component", "resources: [c.yaml]"), ("Kustomization", "patches: [{path: c.yaml}]")],
)
def test_so_is_a_components_file_and_a_patch(repo, kind, use):
    field = "components" if kind == "Component" else "bases"
    files = {
        "top/kustomization.yaml": f"resources: [c.yaml]\n{field}: [../part]",
        "top/c.yaml": config_map("a"),
    }
    files |= {"part/kustomization.yaml": f"kind: {kind}\n{use}", "part/c.yaml": BLANKS[0][0]}
    error = forked("render", repo.write(files).path, "--path", "top", status=1).err
    assert "hint: part/c.yaml: line 4" in error, error


@pytest.mark.parametrize(
    ("text", "what"), [("${client-id}", "a dash"), ("${a-b:=c}", "a dash"), ("${a.b}", "a dot")]
)
def test_what_a_variables_name_cannot_hold(text, what):
    with pytest.raises(InputError, match=f"has {what} in its variable's name") as caught:
        parse(text)
    assert "rename the variable" in caught.value.hint


@pytest.mark.parametrize("use", ["resources: [c.yaml]", "resources: [a.yaml]\npatches: [{path: c.yaml}]"])
def test_the_file_that_repeats_a_key_is_named(repo, use):
    files = {"top/kustomization.yaml": "resources: [c.yaml, ../part]", "top/c.yaml": config_map("top", k="k")}
    files |= {"part/kustomization.yaml": use, "part/a.yaml": HEAD + "  name: a\n" + config_map("b")}
    files["part/c.yaml"] = HEAD + "  name: b\n---\n" + HEAD + "  name: a\ndata:\n  k: b\n  k: c\n"
    error = forked("render", repo.write(files).path, "--path", "top", status=1).err
    assert "hint: part/c.yaml: line 12 gives that key a second time" in error, error
