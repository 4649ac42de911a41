"""`keyhaul images`, against a real registry."""

import pytest

from tests.support.command import keyhaul
from tests.support.flux_images import image_automation, image_policy, image_repository, marker
from tests.support.images import image_registry

APP = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: %s}\ndata:\n  tag: %s\n"


@pytest.fixture(scope="module")
def registry(programs, tmp_path_factory):
    with image_registry(tmp_path_factory.mktemp("registry")) as running:
        running.push("web", "1.0.0", "1.1.0", "2.0.0", "latest")
        running.push("db", "7.0.0", "7.2.0")
        yield running


def declare(registry, *names):
    """Each image has an automation of its own."""
    return "".join(
        image_repository(name, registry.name(name), insecure=True)
        + image_policy(name, labels={"of": name}, policy={"semver": {"range": "1.x || 7.x"}})
        + image_automation(name, policySelector={"matchLabels": {"of": name}})
        for name in names
    )


def images(repo, *options, **how):
    return keyhaul("images", repo.path, "--path", "root", *options, **how)


def test_it_lists_and_then_writes_what_two_automations_want_of_one_file(repo, registry):
    text = APP % ("app", f"1.0.0 {marker('web:tag')}\r\n  db: '7.0.0' {marker('db:tag')}")
    repo.write({"root/images.yaml": declare(registry, "web", "db"), "root/app.yaml": text})

    web, db = images(repo, "-o", "json").json["images"]
    assert (web["state"], web["current"], web["newest"], web["file"], web["line"]) == (
        "outdated",
        registry.name("web:1.0.0"),
        registry.name("web:1.1.0"),
        "root/app.yaml",
        5,
    )
    assert sorted(tag for each in web["passedOver"] for tag in each["examples"]) == [
        "1.0.0",
        "2.0.0",
        "latest",
    ]
    assert (db["state"], (repo.path / "root/app.yaml").read_bytes()) == ("outdated", text.encode())

    assert "2 written" in images(repo, "--write").err
    assert (repo.path / "root/app.yaml").read_bytes() == text.replace("1.0.0", "1.1.0").replace(
        "7.0.0", "7.2.0"
    ).encode()
    again = images(repo, "--write", "-o", "json").json
    assert ([each["state"] for each in again["images"]], again["written"]) == (["current"] * 2, [])


def test_an_encrypted_tag_is_masked_and_a_failed_scan_stops_only_its_image(repo, registry, age_key):
    sealed = age_key.encrypt(
        APP % ("app", f"1.0.0 {marker('web:tag')}"), "a.yaml", "--encrypted-regex=^data$"
    )
    other = APP % ("other", f"1.0.0 {marker('absent:tag')}")
    repo.write(
        {
            "root/images.yaml": declare(registry, "web", "absent"),
            "root/app.yaml": sealed,
            "root/other.yaml": other,
        }
    )

    found = images(repo, "--keys", age_key.file, "--write", "-o", "json", status=1).json
    assert [(each["state"], each["current"]) for each in found["images"]] == [
        ("written", "<masked>"),
        ("unknown", registry.name("absent:1.0.0")),
    ]
    assert [each["object"] for each in found["errors"]] == ["ImagePolicy/flux-system/absent"]
    assert (found["written"], (repo.path / "root/other.yaml").read_text()) == (["root/app.yaml"], other)
    assert "tag: 1.1.0" in keyhaul("decrypt", repo.path / "root/app.yaml", "--keys", age_key.file).out


def test_only_a_work_tree_is_written(repo):
    repo.write({"root/app.yaml": APP % ("app", "a")}).commit()
    assert "No image is automated" in images(repo).err
    assert "edits a work tree" in keyhaul("images", repo.url, "--write", status=2).err
