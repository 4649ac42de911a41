"""The reviewing commands see through a ResourceSet."""

from keyhaul.build.context import RenderSettings
from keyhaul.review.diff.commits.compare import against_commit
from keyhaul.review.diff.text import body
from keyhaul.review.layout import Layout
from keyhaul.review.rendering import Review
from keyhaul.source.open import open_base, open_source
from tests.support.flux import kustomization
from tests.support.manifests import config_map
from tests.support.rendering import rendered
from tests.support.resource_sets import marked, resource_set


def test_a_diff_shows_the_copies_of_what_has_changed(repo):
    listing = "resources: [all.yaml]"
    files = {
        "root/all.yaml": kustomization("sets", "./sets") + kustomization("vars", "./vars"),
        "sets/kustomization.yaml": listing,
        "sets/all.yaml": resource_set("set", config_map("the-copy", marked(copyFrom="default/vars"))),
        "vars/all.yaml": config_map("vars", a="old"),
    }
    repo.write(files).commit()
    repo.write({"vars/all.yaml": config_map("vars", a="new")})
    sides = open_base(str(repo.path), "HEAD"), open_source(str(repo.path))
    assert "the-copy" in str(list(body(against_commit(*sides, Review(None, ("root",), RenderSettings())))))


def test_the_folders_of_its_kustomizations_are_no_roots(repo):
    template = kustomization("b", "./more/<< inputs.app >>")
    text = resource_set("set", kustomization("a", "./apps/<< inputs.app >>"), resourcesTemplate=template)
    repo.write({"root/a.yaml": text, "apps/web/a.yaml": config_map("a"), "more/web/a.yaml": config_map("b")})
    layout = Layout(rendered(repo, "root").context.files)
    assert [each.folder for each in layout.targets] == ["apps/web", "more/web"]
