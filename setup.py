"""For tools that still look for this file. The package is described in pyproject.toml."""

from setuptools import setup

setup()
