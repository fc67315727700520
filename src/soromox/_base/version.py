"""`soromox.__version__`, which is the release of faster-soromox and not one of SoRoMoX's."""

from importlib import metadata

__all__ = ["__version__"]

try:
    __version__ = metadata.version("faster-soromox")
except metadata.PackageNotFoundError:  # The source is on the path without having been installed.
    __version__ = "0+unknown"
