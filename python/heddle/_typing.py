"""The parts of `typing` that Python 3.9 and 3.10 lack."""

import sys

if sys.version_info >= (3, 11):
    from typing import ParamSpec, Self, Unpack
else:
    from typing_extensions import ParamSpec, Self, Unpack

__all__ = ["ParamSpec", "Self", "Unpack"]
