"""`make test-all` covers every dependency. The installs themselves are too slow for here."""

import pytest
from lowest_versions import DEVELOPMENT_EXTRAS, ENVIRONMENTS, EXTRAS, lowest, pins


@pytest.mark.parametrize(
    ("requirement", "pin"),
    [("a>=2", "a==2"), ("a-b[c,d]==13.*", "a-b[c,d]==13"), ("a_b>=0.5.1,<2", "a_b==0.5.1"), ("a==1.2", "a==1.2")],
)
def test_a_lower_bound_becomes_a_pin(requirement, pin):
    assert lowest(requirement) == pin


@pytest.mark.parametrize("requirement", ["a", "a[b]", "a<2", "a>1"])
def test_a_requirement_without_a_lowest_version_is_refused(requirement):
    with pytest.raises(ValueError, match="needs a lower bound"):
        lowest(requirement)


def test_every_dependency_is_pinned_in_some_environment():
    installed = {pin for environment in ENVIRONMENTS.values() for pin in pins(environment.extras)}
    assert installed == set(pins(EXTRAS.keys() - DEVELOPMENT_EXTRAS))
