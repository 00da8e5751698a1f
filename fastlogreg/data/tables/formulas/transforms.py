"""The names that a formula can use: formulaic's, of which two are replaced."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import pandas as pd
from formulaic.transforms import TRANSFORMS, basis_spline, stateful_transform
from formulaic.transforms.contrasts import TreatmentContrasts
from formulaic.utils.sentinels import UNSET


class Categories(NamedTuple):
    values: Any
    first: list[Any]  # the levels to put before the others


def categories(data: Any, contrasts: Any = None, *, levels: Iterable[Any] = ()) -> Categories:
    """`C`. It only marks the values, since formulaic's would go on to make dense indicators."""
    contrasts = contrasts() if callable(contrasts) else contrasts
    if contrasts is not None and type(contrasts) is not TreatmentContrasts:
        raise ValueError("only treatment contrasts are supported, as in C(x, Treatment('reference level'))")
    return Categories(data, [*([] if contrasts is None or contrasts.base is UNSET else [contrasts.base]), *levels])


@stateful_transform
def spline(x: Any, *args: Any, extrapolation: str = "extend", _state: Any = None, **options: Any) -> Any:
    """`bs`. As in R, it goes on past the range of the fit, where formulaic's would refuse held-out rows."""
    return basis_spline(x, *args, extrapolation=extrapolation, _state=_state, **options)


FUNCTIONS = TRANSFORMS | {"pd": pd, "C": categories, "bs": spline}
MODULES = "np", "pd", "contr"
