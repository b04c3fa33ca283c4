"""The programs that the tests of machine code call."""

import os
import shutil

import pytest


def tool(name):
    """Its path. Skips the test without it, except in CI, which installs them all."""
    path = shutil.which(name)
    if not path:
        (pytest.fail if os.getenv("CI") else pytest.skip)(f"needs {name}")
    return path
