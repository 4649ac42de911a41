from pathlib import Path

import click
import pytest

from keyhaul.images.settings import ImageSettings
from keyhaul.yamlio.objects import load_yaml
from tests.agent.test_chart import CHART, REQUIRED, as_input
from tests.agent.test_fluxd_flags import URL, parse  # noqa: F401
from tests.support.tools import call


@pytest.fixture
def images(request):
    return lambda *words: request.getfixturevalue("parse")(*words).images


def test_the_charts_values_become_the_agents_settings(images):
    def installed(**values):
        rendered = load_yaml(call("helm", "template", CHART, "-f", "-", stdin=as_input(values)))
        pod = next(each for each in rendered if each and each["kind"] == "Deployment")["spec"]["template"][
            "spec"
        ]
        return images(*pod["containers"][0]["args"][1:]), {each["name"]: each for each in pod["volumes"]}

    assert installed()[0] == ImageSettings()
    key = {"secretName": "signing", "passphraseKey": "passphrase"}
    git = REQUIRED["git"] | {"readonly": True, "user": "A B", "email": "a@b", "signingKey": key}
    settings, volumes = installed(git=git, imageAutomation={"enabled": False})
    assert settings == ImageSettings(
        is_enabled=False,
        is_readonly=True,
        user="A B",
        email="a@b",
        signing_key=Path("/etc/keyhaul/git-signing-key/value"),
        passphrase=Path("/etc/keyhaul/git-signing-passphrase/value"),
    )
    assert volumes["git-signing-key"]["secret"]["items"] == [{"key": "git.asc", "path": "value"}]
    assert volumes["git-signing-passphrase"]["secret"]["items"] == [{"key": "passphrase", "path": "value"}]


def test_variables_and_fluxds_flags(images, monkeypatch, tmp_path):
    settings = images(URL, "--git-signing-key=ABCD", f"--git-gpg-key-import={tmp_path}")
    assert (settings.user, settings.signing_key_id, settings.keyring) == ("Weave Flux", "ABCD", (tmp_path,))
    with pytest.raises(click.UsageError, match="give one"):
        images(URL, "--git-signing-key=ABCD", "--git-signing-key-file=key")
    with pytest.raises(click.UsageError, match="needs --git-signing-key-file"):
        images(".", "--git-signing-passphrase-file=key")
    monkeypatch.setenv("KEYHAUL_NO_IMAGE_AUTOMATION", "true")
    monkeypatch.setenv("KEYHAUL_GIT_READONLY", "true")
    assert images(".") == ImageSettings(is_enabled=False, is_readonly=True)
