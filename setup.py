"""Maps the top-level gin_configs folder into the package; the rest is in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["munchausen*"]), "munchausen.gin_configs"],
    package_dir={"munchausen.gin_configs": "gin_configs"},
    package_data={"munchausen": ["py.typed"], "munchausen.gin_configs": ["**/*.gin"]},
    include_package_data=False,
)
