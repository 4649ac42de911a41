"""A secret that a template has put into another case."""

from keyhaul.redact import Redactor


def test_a_secret_is_masked_in_upper_and_lower_case_and_a_kind_is_not():
    redactor = Redactor()
    redactor.learn(lambda: ["canary-Zq81x", "ConfigMap"])
    text = "apply failed for object shop/CANARY-ZQ81X, shop/canary-zq81x: configmaps is forbidden"
    assert (
        redactor.scrub(text)
        == "apply failed for object shop/<masked>, shop/<masked>: configmaps is forbidden"
    )
