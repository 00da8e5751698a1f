"""Arrow's chunked columns. Arrow cannot join dictionaries that hold a null, or that outgrow their index type."""

from typing import Any

import numpy as np
from narwhals.dependencies import get_pandas, get_pyarrow


def with_one_dictionary(column: Any) -> Any:
    """A chunked array as one dictionary array with int32 indices, in which only an index can be null."""
    pa = get_pyarrow()
    if not pa.types.is_dictionary(column.type):
        return column.dictionary_encode().combine_chunks()
    merged = with_one_dictionary(pa.chunked_array([chunk.dictionary for chunk in column.chunks]))
    starts = np.cumsum([0] + [len(chunk.dictionary) for chunk in column.chunks[:-1]])
    indices = [merged.indices[start:].take(chunk.indices) for start, chunk in zip(starts, column.chunks, strict=True)]
    return pa.DictionaryArray.from_arrays(pa.concat_arrays(indices), merged.dictionary)


def selectable(X: Any) -> Any:
    """The same table, with its Arrow columns in forms from which Arrow can take rows."""
    pa, pd = get_pyarrow(), get_pandas()
    if pa and isinstance(X, pa.Table):
        return pa.table(list(map(_selectable, X.columns)), X.column_names)
    if pd and isinstance(X, pd.DataFrame):
        X = X.copy(deep=False)
        for j, dtype in enumerate(X.dtypes):
            if isinstance(dtype, pd.ArrowDtype):
                X.isetitem(j, pd.arrays.ArrowExtensionArray(_selectable(X.iloc[:, j].array.__arrow_array__())))
    return X


def _selectable(column: Any) -> Any:
    pa = get_pyarrow()
    if str(column.type) == "string_view":
        return column.cast(pa.large_string())
    return with_one_dictionary(column) if pa.types.is_dictionary(column.type) else column
