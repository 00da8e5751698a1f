"""A fitted model as scikit-learn's own objects, for tools that know only those.

skl2onnx converts neither functions nor missing-value indicators, so the encoder does without them where it can.
"""

import re
from contextlib import suppress
from itertools import groupby
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np
from sklearn import config_context
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from ..data import Array
from ..data.tables.schema import Column, Schema, is_plain, level_name, refuse_formula, term_ranges
from ..data.tables.table import Name
from .factors import plain_column
from .levels import is_text, spellings

MISSING = "<missing>"
GAP = -(2.0**62)  # stands for a missing number; float32 and int64, which ONNX casts it to, both hold it exactly
INTERVAL = re.compile(r"([(\[])(\S+), (\S+)([)\]])")
CLOSED = {"(]": "right", "[)": "left", "[]": "both", "()": "neither"}


class Step(NamedTuple):
    """One transformer of the encoder."""

    transformer: Any
    columns: list[Any]
    terms: list[int]  # of each output, or -1 for a reference level
    example: Any  # a value to fit it on
    categories: Any = None  # of a one-hot encoder, if `fit` would refuse them for being of mixed types


def to_sklearn(model: Any, schema: Schema | None) -> LogisticRegression | Pipeline:
    refuse_formula({name: own for name, own in (schema or {}).items() if _source(name, own) is None}, "to_sklearn")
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


def _source(name: Name, column: Column) -> Name | None:
    """The column of the table that an entry encodes, unless a formula computes its values."""
    if "factors" not in column:
        return name
    return None if column["kind"] == "product" else plain_column(column["factors"][0])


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
    return FunctionTransformer(methodcaller("filter", labels))


def _encoder(schema: Schema) -> tuple[ColumnTransformer, Array]:
    """A fitted encoder, and the term of each of its outputs: -1 for a reference level."""
    import pandas as pd  # optional, but only a table can teach an encoder its column names

    steps, ranges = [], term_ranges(schema)
    for as_is, group in groupby(schema, lambda name: is_plain({name: schema[name]})):
        names = list(group)
        if as_is:
            steps.append(Step(_to_floats(), names, [ranges[name].start for name in names], 0.0))
        else:
            for name in names:
                steps += _steps(_source(name, schema[name]), schema[name], list(ranges[name]))
    named = [(f"columns{k}", step.transformer, step.columns) for k, step in enumerate(steps)]
    imputers = [step for step in steps if isinstance(step.transformer, SimpleImputer)]  # their example prevails
    example = pd.DataFrame({name: [step.example] for step in steps + imputers for name in step.columns})
    encoder = ColumnTransformer(named, verbose_feature_names_out="{feature_name}").fit(example)
    for step, (_, fitted, _) in zip(steps, encoder.transformers_, strict=False):
        if step.categories is not None:
            for each in step.transformer, fitted:  # a clone learns its own
                _last(each).set_params(categories="auto")
            _last(fitted).categories_ = [step.categories]
    return encoder, np.concatenate([step.terms for step in steps])


def _to_floats() -> StandardScaler:
    """It changes no number. Unlike "passthrough", it takes Arrow, and reads a None among flags as NaN."""
    return StandardScaler(with_mean=False, with_std=False)


def _last(transformer: Any) -> Any:
    return transformer[-1] if isinstance(transformer, Pipeline) else transformer


def _steps(name: Any, column: Column, terms: list[int]) -> list[Step]:
    levels = column["levels"]
    if column["kind"] == "number":
        fill = 0.0 if levels else column["mean"]
        imputer = Step(SimpleImputer(), [name], terms[:1], fill)  # it learns its fill from the example
        return [imputer, _numbers(name, {None: terms[1]})] if levels else [imputer]
    by_level = dict(zip(levels, [-1] * column["reference"] + terms, strict=True))
    if is_text(column):
        return _objects(name, column, by_level)
    return [_numbers(name, by_level)]


def _numbers(name: Any, terms: dict[Any, int]) -> Step:
    """One-hot columns for levels that are numbers. ONNX takes whole ones as numbers, but then has no level for NaN."""
    fills = None in terms and all(float(level).is_integer() for level in terms if level is not None)
    levels = np.array([(GAP if fills else np.nan) if level is None else level for level in terms])
    order = np.argsort(levels)  # scikit-learn takes numbers only in order
    encoder = OneHotEncoder(categories=[levels[order]], handle_unknown="ignore")
    if fills:
        encoder = make_pipeline(_to_floats(), SimpleImputer(strategy="constant", fill_value=GAP), encoder)
    return Step(encoder, [name], np.array(list(terms.values()))[order].tolist(), levels[order[0]])


def _objects(name: Any, column: Column, terms: dict[Any, int]) -> list[Step]:
    """One-hot columns for other levels: one for each value that may stand for a level, all with its term."""
    import pandas as pd

    def one_hot(categories: Any, own: list[int], *first: Any) -> Step:
        encoder = OneHotEncoder(categories=[list(map(str, range(len(own))))], handle_unknown="ignore")
        return Step(make_pipeline(*first, encoder) if first else encoder, [name], own, "0", categories)

    texts = {text: term for level, term in terms.items() if level is not None for text in spellings(level, column)}
    originals = {_original(text, column["kind"]): term for text, term in texts.items() if column["as_text"]}
    values: dict[Any, int] = {}
    first, others = [], []
    if None in terms:  # first, because ONNX knows values by their text, and gives "None" to the last that has it
        values = dict.fromkeys([None, np.nan, MISSING], terms[None])
    if None in originals and column["kind"] != "text":  # dates, say, which only a function can turn into text
        as_text = methodcaller("map", str, "ignore")
        functions = pd.DataFrame, methodcaller("astype", object), as_text, methodcaller("fillna", MISSING)
        first = [FunctionTransformer(function, feature_names_out="one-to-one") for function in functions]
    else:
        values |= {value: term for value, term in originals.items() if value is not None}
        if None in terms and str(pd.NA) in texts:  # ONNX would count that text in two encoders
            values[pd.NA] = terms[None]
        elif None in terms:  # skops cannot load pd.NA itself, but can load an array that yields it
            others = [one_hot(pd.array([None], "Int8"), [terms[None]])]
    values |= texts
    return [one_hot(np.fromiter(values, object), list(values.values()), *first), *others]


def _original(text: str, kind: str) -> Any:
    """The value that a level's text stands for, if that is certain: an interval, or a number among text."""
    import pandas as pd

    with suppress(ValueError):
        if kind == "text":
            value = text == "True" if text in ("True", "False") else _parsed(text)
            return value if level_name(value) == text and value == value else None
        if found := INTERVAL.fullmatch(text):
            return pd.Interval(_parsed(found[2]), _parsed(found[3]), CLOSED[found[1] + found[4]])
    return None


def _parsed(text: str) -> float:
    return int(text) if text.lstrip("-").isdigit() else float(text)
