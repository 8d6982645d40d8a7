"""Everything else is in pyproject.toml."""

from setuptools import Distribution, setup


class _WithData(Distribution):
    has_data = Distribution.has_data_files  # `pip install -e` asks by this name, and would leave out our .pth file.


setup(distclass=_WithData)
