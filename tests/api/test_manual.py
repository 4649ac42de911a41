"""The manual's examples run, and the manual lists all that is public."""

import ast
import inspect
import re
import sys
import venv
from pathlib import Path

import yaml

import keyhaul
from tests.support.keys import AgeKey
from tests.support.manifests import config_map, secret
from tests.support.tools import call

PROJECT = Path(__file__).parents[2]
PAGE = (PROJECT / "docs/python.md").read_text()


def blocks(text, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", text)


def test_the_surface_is_what_the_manual_lists():
    rows = [line.split("|")[1:-1] for line in PAGE.splitlines() if line.startswith("| `")]
    listed = [name for row in rows for name in re.findall(r"`(\w+)", row[0])]
    assert sorted(keyhaul.__all__) == sorted([*listed, "__version__"])
    assert [name for name in dir(keyhaul) if not name.startswith("__")] == sorted(listed)
    for call_, returns, keywords in (row for row in rows if "(" in row[0]):
        name, first = re.findall(r"\w+", call_)
        signature = inspect.signature(getattr(keyhaul, name))
        assert list(signature.parameters) == [first, *re.findall(r"\w+", keywords)]
        assert {each.kind for each in list(signature.parameters.values())[1:]} == {
            inspect.Parameter.KEYWORD_ONLY
        }
        assert signature.return_annotation.__name__ == returns.strip(" `")
    fields = next(row[1] for row in rows if row[0].strip() == "`Rendering`")
    assert keyhaul.Rendering.__struct_fields__ == tuple(re.findall(r"`(\w+)`", fields))


def test_type_checkers_see_the_same_names():
    stub = ast.parse(Path(keyhaul.__file__).with_suffix(".pyi").read_text())
    homes = {
        each.name: node.module
        for node in stub.body
        if isinstance(node, ast.ImportFrom)
        for each in node.names
    }
    assert homes == {name: getattr(keyhaul, name).__module__ for name in keyhaul.__all__ if name[0] != "_"}
    assert sorted(ast.literal_eval(stub.body[-1].value)) == sorted(keyhaul.__all__)


def test_only_what_is_used_is_imported():
    script = "import sys, keyhaul; print(*sys.modules); keyhaul.load; print(*sys.modules)"
    bare, reading = (line.split() for line in call(sys.executable, "-c", script).decode().splitlines())
    assert [name for name in bare if name.startswith("keyhaul")] == ["keyhaul"]
    assert {"click", "asyncio", "aiohttp", "keyhaul.build", "keyhaul.cli"}.isdisjoint(reading)


def test_the_examples_run_from_an_installed_wheel(tmp_path, repo, age_key, cluster):
    call(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=PROJECT)
    venv.create(tmp_path / "env")
    python, wheel = tmp_path / "env/bin/python", next(tmp_path.glob("*.whl"))
    install = ("install", "--no-deps", "--no-index", "--no-compile", "--disable-pip-version-check")
    call(sys.executable, "-m", "pip", "--python", python, *install, wheel)
    pages = {
        page.name: text for page in PROJECT.glob("docs/*.md") if "```pycon" in (text := page.read_text())
    }
    assert {"python.md", "python-sops.md"} <= pages.keys()
    plain = blocks(pages["python-sops.md"], "yaml")[0]
    repo.write(
        {
            "secrets.yaml": age_key.encrypt(plain),
            "other-team.yaml": AgeKey.generate(tmp_path / "other.agekey").encrypt(plain),
            "cluster.agekey": age_key.file.read_bytes(),
            "deploy/db.yaml": age_key.encrypt(
                secret("db", password="correct-horse"), "db.yaml", "--encrypted-regex", "^stringData$"
            ),
            "deploy/web.yaml": config_map("web", colour="blue"),
        }
    )
    # Only the dependencies are borrowed; a folder on PYTHONPATH does not bring its editable install along.
    env = {
        "PYTHONPATH": str(Path(yaml.__file__).parents[1]),
        "SOPS_AGE_KEY_FILE": str(age_key.file),
        "KUBECONFIG": str(cluster.kubeconfig),
    }
    home = Path(
        call(python, "-c", "import keyhaul; print(keyhaul.__file__, end='')", env=env).decode()
    ).parent
    assert home.is_relative_to(tmp_path)
    assert {"py.typed", "__init__.pyi"} <= {each.name for each in home.iterdir()}
    for name, text in pages.items():
        examples = "\n".join(blocks(text, "pycon"))
        (script := tmp_path / f"{name}.txt").write_text(examples.replace('="shop"', f'="{cluster.name}"'))
        no_programs = {"PATH": ""} if name == "python-sops.md" else {}
        told = call(python, "-m", "doctest", "-v", script, cwd=repo.path, env=env | no_programs).decode()
        assert f"{examples.count('>>> ')} passed" in told
    assert cluster.secret("db") == {"password": "correct-horse"}
