"""Imports the package that `make python-package` builds, under a name that no fixture has."""

import importlib
import sys
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
PACKAGE_FOLDER = REPOSITORY / "build/python"
DIGITS = REPOSITORY / "examples/digits"

sys.path.insert(0, str(PACKAGE_FOLDER))
api = importlib.import_module("thimble")
