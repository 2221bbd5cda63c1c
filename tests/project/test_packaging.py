"""The tests run on an editable install, which hides what a wheel would lack."""

import tomllib

from tests.support.harness import REPO


def test_every_folder_of_the_source_is_packaged():
    built = tomllib.loads((REPO / "pyproject.toml").read_text())["tool"]["setuptools"]
    found = {
        ".".join([package, *file.parent.relative_to(REPO / folder).parts])
        for package, folder in built["package-dir"].items()
        for file in (REPO / folder).rglob("*.py")
    }
    assert found == set(built["packages"])
