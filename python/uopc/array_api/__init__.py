"""The Array API standard, for real dtypes. `Tensor.__array_namespace__()` gives this module.

Its functions take any Tensor and give an `Array`, which is a Tensor too.
"""

from math import e, inf, nan, pi

from uopc.array_api import (
    _creation,
    _dtypes,
    _elementwise,
    _manipulation,
    _products,
    _searching,
    _statistics,
    linalg,
)
from uopc.array_api._array import Array
from uopc.array_api._creation import *  # noqa: F403
from uopc.array_api._dtypes import *  # noqa: F403
from uopc.array_api._elementwise import *  # noqa: F403
from uopc.array_api._info import Info as __array_namespace_info__
from uopc.array_api._manipulation import *  # noqa: F403
from uopc.array_api._products import *  # noqa: F403
from uopc.array_api._searching import *  # noqa: F403
from uopc.array_api._statistics import *  # noqa: F403

__array_api_version__ = "2025.12"
_VERSIONS = "2021.12", "2022.12", "2023.12", "2024.12", __array_api_version__
newaxis = None

__all__ = ["Array", "__array_api_version__", "__array_namespace_info__", "linalg"]
__all__ += ["e", "inf", "nan", "newaxis", "pi"]
__all__ += _creation.__all__
__all__ += _dtypes.__all__
__all__ += _elementwise.__all__
__all__ += _manipulation.__all__
__all__ += _products.__all__
__all__ += _searching.__all__
__all__ += _statistics.__all__
