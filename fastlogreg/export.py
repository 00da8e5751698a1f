"""A fitted model as scikit-learn's own objects, for tools that know only those."""

from itertools import groupby
from operator import methodcaller
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from .data import Array
from .data.tables.schema import Column, Schema, is_plain, level_name, term_ranges

MISSING = "<missing>"


def to_sklearn(model: Any, schema: Schema | None) -> LogisticRegression | Pipeline:
    linear, params = _unfitted(model), model._params()
    coef = params[:, :-1].copy()
    linear.classes_, linear.intercept_ = model._classes().copy(), params[:, -1].copy()
    linear.n_iter_ = np.array([np.max(getattr(model, "n_iter_", 0))], np.int32)
    # scikit-learn reads integer labels as positions, so any others are first put in the order of the fit.
    relabelled = schema and isinstance(next(iter(schema)), int) and list(schema) != list(range(len(schema)))
    if schema is None or is_plain(schema):
        linear.coef_, linear.n_features_in_ = coef, coef.shape[1]
        if hasattr(model, "feature_names_in_"):
            linear.feature_names_in_ = np.array(model.feature_names_in_, object)
        return Pipeline([("columns", _selector(list(schema))), ("model", linear)]) if schema and relabelled else linear
    steps = []
    if relabelled:
        steps, schema = [("columns", _selector(list(schema)))], dict(enumerate(schema.values()))
    with config_context(transform_output="default"):
        encoder, terms = _encoder(schema)
    linear.coef_, linear.n_features_in_ = np.where(terms >= 0, coef[:, terms], 0.0), len(terms)
    # One-hot columns are sparse, which a global setting that asks for data frames would refuse.
    return Pipeline([*steps, ("encoder", encoder), ("model", linear)]).set_output(transform="default")


def _unfitted(model: Any) -> LogisticRegression:
    """With those of the model's settings that scikit-learn has, for a clone to refit with."""
    C, l1_ratio = model._penalty()
    linear = LogisticRegression(C=C, fit_intercept=model.fit_intercept, class_weight=model.class_weight)
    if l1_ratio:
        linear.set_params(l1_ratio=l1_ratio, solver="saga")
        if getattr(linear, "penalty", None) == "l2":  # before scikit-learn 1.8, l1_ratio alone has no effect
            linear.set_params(penalty="elasticnet")
    return linear


def _selector(labels: list[Any]) -> FunctionTransformer:
    import pandas as pd

    return FunctionTransformer(pd.DataFrame.__getitem__, kw_args={"key": labels})


def _encoder(schema: Schema) -> tuple[ColumnTransformer, Array]:
    """A fitted encoder, and the term of each of its outputs: -1 for a reference level."""
    import pandas as pd  # optional, but only a table can teach an encoder its column names

    steps: list[tuple[Any, list[Any]]] = []
    terms, example, ranges = [], {}, term_ranges(schema)
    for as_is, names in groupby(schema, lambda name: is_plain({name: schema[name]})):
        for k, name in enumerate(names):
            column, own = schema[name], [-1] * schema[name]["reference"] + list(ranges[name])
            if as_is:  # this scaler changes nothing, and unlike "passthrough" takes Arrow
                steps += [(StandardScaler(with_mean=False, with_std=False), [])] * (k == 0)
                steps[-1][1].append(name)
                example[name] = [0.0, 0.0]
            elif column["kind"] == "number":  # the imputer learns its fill from the example
                steps.append((SimpleImputer(add_indicator=bool(column["levels"])), [name]))
                example[name] = [0.0, np.nan] if column["levels"] else [column["mean"] or 0.0] * 2
            else:
                step, levels, order = _one_hot(column)
                steps.append((step, [name]))
                example[name], own = [levels[0]] * 2, [own[k] for k in order]
            terms += own
    named = [(f"columns{k}", *step) for k, step in enumerate(steps)]
    return ColumnTransformer(named, verbose_feature_names_out=False).fit(pd.DataFrame(example)), np.array(terms)


def _one_hot(column: Column) -> tuple[Any, list[Any], Any]:
    """The encoder, its levels, and where each of them stands among the column's."""
    import pandas as pd

    levels: list[Any] = column["levels"]
    if not column["as_text"] and not any(isinstance(level, str) for level in levels) and levels != [None]:
        numbers = np.array([np.nan if level is None else level for level in levels])
        order = np.argsort(numbers)  # scikit-learn takes numbers only in order
        return OneHotEncoder(categories=[numbers[order]], handle_unknown="ignore"), numbers[order].tolist(), order
    steps = []
    if column["as_text"]:
        as_text = methodcaller("apply", methodcaller("map", str, na_action="ignore"))
        steps += [_step(pd.DataFrame), _step(as_text)]
    if None in levels:  # or else None, NaN and pd.NA would be three levels
        steps.append(_step(np.asarray, dtype=object))
        steps.append(SimpleImputer(missing_values=pd.NA, strategy="constant", fill_value=MISSING))
    levels = [MISSING if level is None else level_name(level) for level in levels]
    encoder = OneHotEncoder(categories=[levels], handle_unknown="ignore")
    return make_pipeline(*steps, encoder) if steps else encoder, levels, range(len(levels))


def _step(function: Any, **arguments: Any) -> FunctionTransformer:
    return FunctionTransformer(function, kw_args=arguments, feature_names_out="one-to-one")
