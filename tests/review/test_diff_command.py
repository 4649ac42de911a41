"""The command's exit statuses and its three formats."""

import base64
import json
from html.parser import HTMLParser

import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt

from keyhaul.cli.root import root
from keyhaul.printable import plain
from keyhaul.problems import Problem
from keyhaul.review.diff import text as formats
from keyhaul.review.diff.commits import compare as commits
from keyhaul.review.diff.markdown import as_markdown
from keyhaul.review.diff.result import CiphertextChange, Difference, FieldChange, ObjectChange
from tests.support.command import keyhaul
from tests.support.flux import kustomization
from tests.support.helm import VALUES_ONLY, chart_files, release
from tests.support.keys import SECRET_DATA
from tests.support.manifests import config_map, secret

FORMATS = ("text", "json", "markdown")
AWKWARD = "``` `x` ~~~ | </details></code><img src=x> @someone #1 [a](b) &lt;\n````\n\n# title\r\x1b[2J\u202e"


def diff(*arguments, status, **how):
    result = CliRunner().invoke(root, ["diff", *map(str, arguments)], **how)
    assert result.exit_code == status, result.output
    return result


def changed(text, fields, action="configured"):
    names = dict.fromkeys(
        ("api_version", "kind", "namespace", "name", "unit", "file", "release", "reason"), text
    )
    return ObjectChange(action=action, fields=tuple(fields), **names)


def test_exit_statuses(repo, tmp_path):
    repo.write({"a.yaml": config_map("a", size="1")}).commit()
    (tmp_path / "kubeconfig").write_text("not: [a kubeconfig")
    arguments = (repo.path, "--base", "HEAD", "--kubeconfig", tmp_path / "kubeconfig")
    assert diff(*arguments, status=0).stdout.startswith("No change against ")
    repo.write({"a.yaml": config_map("a", size="2")})
    assert keyhaul("diff", *arguments, status=1).out.splitlines()[:3] == [
        "! ConfigMap/a configured (a.yaml)",
        '-   data.size: "1"',
        '+   data.size: "2"',
    ]
    assert "\x1b[32m+" in diff(*arguments, status=1, color=True).stdout
    repo.write({"a.yaml": "a: ["})
    assert "a.yaml" in diff(*arguments, status=2).stderr
    assert json.loads(diff(repo.path, "--base", "nowhere", "-o", "json", status=2).stdout)["errors"]
    diff(repo.path, "--kubeconfig", tmp_path / "kubeconfig", status=2)


@pytest.mark.parametrize(("module", "name"), [(commits, "against_commit"), (formats, "body")])
@pytest.mark.parametrize("failure", [ValueError("canary"), KeyboardInterrupt()])
def test_a_crash_is_never_taken_for_changes(repo, monkeypatch, module, name, failure):
    def crash(*_):
        raise failure

    repo.commit()
    monkeypatch.setattr(module, name, crash)
    assert "canary" not in diff(repo.path, "--base", "HEAD", status=2).output


def test_a_stale_or_held_object_is_listed_but_is_no_change():
    difference = Difference(against="cluster", objects=[changed("a", [], each) for each in ("stale", "held")])
    assert formats.summary(difference) == "No change against the cluster: 1 stale, 1 held"


def test_a_long_text_gets_a_line_diff():
    before = "".join(f"line {number}\n" for number in range(1, 5001))
    field = FieldChange(
        path="data.x", change="changed", before=before, after=before.replace("e 2000\n", "e two\n")
    )
    lines = list(map(str, formats.body(Difference(against="commit", objects=[changed("a", [field])]))))
    assert [each for each in lines if each.startswith(("+", "-"))] == ["-     line 2000", "+     line two"]
    assert (lines[2].strip(), len(lines)) == ("@@ line 1997 @@", 12)


def test_a_ci_runner_reads_no_command_in_a_value():
    field = FieldChange(path="a", change="changed", before="::error::x\none", after="::error::x\n##[error]")
    lines = [
        str(each) for each in formats.body(Difference(against="commit", objects=[changed("a", [field])]))
    ]
    assert sum("error" in each for each in lines) == 2
    assert not any(each.lstrip().startswith("::") or "##[" in each for each in lines)


class Page(HTMLParser):
    """What a Markdown parser makes of a comment."""

    def __init__(self, markdown):
        super().__init__()
        self.open, self.tags, self.prose, self.code = [], set(), "", ""
        self.feed(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown))
        assert self.open == []

    def handle_starttag(self, tag, attrs):
        self.open.append(tag)
        self.tags.add(tag)

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        if "code" in self.open:
            self.code += data
        else:
            self.prose += data


def test_names_and_values_stay_text():
    fields = [
        FieldChange(path=AWKWARD, change="changed", before=AWKWARD, after=AWKWARD + "\n```"),
        FieldChange(path=AWKWARD, change="added", after={AWKWARD: [AWKWARD]}),
    ]
    problem = Problem(code="x", message=AWKWARD, file=AWKWARD, details=(AWKWARD, "```"), hint=AWKWARD)
    difference = Difference(
        against="commit",
        objects=[changed(AWKWARD, fields)],
        ciphertexts=[CiphertextChange(file=AWKWARD, change="changed", keys=(AWKWARD,))],
        warnings=[problem],
        errors=[problem],
    )
    page = Page(markdown := as_markdown(difference))
    assert page.tags == {"h3", "p", "strong", "pre", "code", "details", "summary"}
    ours = f"keyhaul diff {formats.summary(difference)} Errors Warnings"
    ours += " Cut to fit a comment. Run to see all of it."
    assert page.prose.split() == ours.split()
    assert plain(AWKWARD) in page.code
    assert all(each.isprintable() for each in (*markdown.split("\n"), *map(str, formats.body(difference))))


@pytest.mark.parametrize(
    ("count", "value"), [(3000, "x"), (1, "`" * 200_000), (30, "😀\n" * 9000)], ids=range(3)
)
def test_a_comment_is_cut_to_fit(count, value):
    objects = [
        changed(f"n{each}", [FieldChange(path="a", change="added", after=value)]) for each in range(count)
    ]
    markdown = as_markdown(Difference(against="commit", objects=objects))
    assert len(markdown.encode()) < 65_536
    assert f"{count} configured" in Page(markdown).prose
    assert "Cut to fit" in Page(markdown).prose


def with_canaries(age_key, word, namespace):
    def sealed(text, options=SECRET_DATA):
        return age_key.encrypt(text, "file.yaml", *options)

    here = {"namespace": namespace}
    variables = {"substituteFrom": [{"kind": "Secret", "name": "variables"}]}
    origin = {"kind": "GitRepository", "name": "flux-system", "namespace": "flux-system"}
    return {f"chart/{name}": content for name, content in chart_files().items()} | {
        "top/secret.yaml": sealed(
            secret("db", here, password=f"canary-{word}-1", **{word: f"canary-{word}-2"})
        ),
        "top/map.yaml": sealed(config_map("map", here, text=f"first line\ncanary-{word}-3\n")),
        "top/release.yaml": sealed(
            release(metadata=here, values={"colour": f"canary-{word}-4"}), (VALUES_ONLY[0], "^colour$")
        ),
        "top/variables.yaml": sealed(secret("variables", here, HOST=f"canary-{word}-5")),
        "top/unit.yaml": kustomization("unit", "./unit", here, postBuild=variables, sourceRef=origin),
        "unit/map.yaml": config_map("substituted", here, url="https://${HOST}/", clear=f"visible-{word}"),
    }


def assert_hidden(*arguments):
    for output in FORMATS:
        text = diff(*arguments, "-o", output, status=1).output
        assert all(
            each in text for each in ("data.password", "data.text", "data.colour", "data.url", "visible-new")
        )
        assert "canary" not in text
        assert base64.b64encode(b"canary").decode() not in text


def test_no_secret_of_either_commit_is_shown(repo, age_key):
    repo.write(with_canaries(age_key, "old", "shop")).commit()
    repo.write(with_canaries(age_key, "new", "shop"))
    assert_hidden(repo.path, "--path", "top", "--base", "HEAD", "--keys", age_key.file)
    blind = diff(
        repo.path,
        "--path",
        "top",
        "--base",
        "HEAD",
        "--no-keys",
        status=1,
        env={"SOPS_AGE_KEY_FILE": str(age_key.file)},
    )
    assert "4 encrypted files changed" in blind.stdout
    assert "visible-new" in blind.stdout


def test_no_secret_of_the_cluster_or_the_source_is_shown(repo, age_key, cluster):
    options = ("--path", "top", "--keys", age_key.file)
    cluster.sync(repo.write(with_canaries(age_key, "old", cluster.name)), *options)
    target = ("--kubeconfig", cluster.kubeconfig, "--name", cluster.name, "-n", cluster.name)
    arguments = (repo.path, *options, *target)
    diff(*arguments, status=0)
    assert "top/secret.yaml" in diff(repo.path, "--path", "top", *target, "--no-keys", status=2).stderr
    cluster.kubectl("apply", "-f", "-", stdin=config_map("map", text="canary-by-hand"))
    assert "canary" in str(cluster.get("configmaps", "map")["metadata"]["annotations"])
    repo.write(with_canaries(age_key, "new", cluster.name))
    assert_hidden(*arguments)


def test_a_unit_takes_its_key_from_the_cluster_as_in_a_sync(repo, age_key, cluster):
    here = {"namespace": cluster.name}
    cluster.kubectl("create", "-f", "-", stdin=secret("key", **{"own.agekey": age_key.file.read_text()}))
    origin = {"kind": "GitRepository", "name": "flux-system", "namespace": "flux-system"}
    keys = {"provider": "sops", "secretRef": {"name": "key"}}
    repo.write({"top/unit.yaml": kustomization("unit", "./unit", here, sourceRef=origin, decryption=keys)})
    repo.write({"unit/s.yaml": age_key.encrypt(secret("db", here, password="one"))})
    target = ("--kubeconfig", cluster.kubeconfig, "--name", cluster.name)
    assert f"+ Secret/{cluster.name}/db created" in diff(repo.path, "--path", "top", *target, status=1).stdout
