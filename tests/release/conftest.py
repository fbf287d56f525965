import pytest

from release import kit

collect_ignore = [kit.RELEASE.name]


@pytest.fixture
def project(project):
    """The project that the release ran, on a machine with two stand-in GPUs."""
    kit.furnish(project)
    return project
