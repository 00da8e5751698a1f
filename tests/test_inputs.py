"""Any dtype, layout, format or label type gives the fit of clean data, or an error that names the cause."""

import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning, DataConversionWarning

from fastlogreg import LogisticRegression
from reference import gap, make_dense, make_sparse

X, Y = make_dense(200, 4)


def assert_same_fit(data, clean, y, **options):
    before = pickle.dumps(data)
    model, expected = LogisticRegression(**options).fit(data, y), LogisticRegression(**options).fit(clean, y)
    assert_allclose(model.coef_, expected.coef_, atol=1e-6)
    assert_allclose(model.predict_proba(data), expected.predict_proba(clean), atol=1e-6)
    assert pickle.dumps(data) == before


def read_only(values):
    values = values.copy()
    values.flags.writeable = False
    return values


LAYOUTS = {
    "fortran": np.asfortranarray,
    "strided": lambda X: X.repeat(2, 0).repeat(3, 1)[::2, ::3],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "reversed-rows": lambda X: X[::-1].copy()[::-1],
    "unaligned": lambda X: np.frombuffer(b"0" + X.tobytes(), offset=1).reshape(X.shape),
    "read-only": read_only,
    "one-column": lambda X: X[:, 1:2],
    "lists": np.ndarray.tolist,
    "xarray": xr.DataArray,
    "masked": np.ma.masked_invalid,
    "boolean": lambda X: X > 0,
    "unsigned": lambda X: np.abs(9 * X).astype(np.uint8),
    **{str(t): lambda X, t=t: X.astype(t) for t in (">f8", ">f4", "f2", "f4", "g", "i1", ">i8", "O")},
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("classes", [2, 3])
def test_dense_layouts(layout, classes):
    X, y = make_dense(200, 4, classes)
    data = LAYOUTS[layout](X)
    assert_same_fit(data, np.array(data, float, order="C"), y)


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("kind", ["matrix", "array"])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia", "dok", "lil"])
def test_sparse_formats(layout, kind):
    X, y = make_sparse(150, 12, 3)
    assert_same_fit(getattr(sp, f"{layout}_{kind}")(X), X.toarray(), y)


@pytest.mark.parametrize("options", [{}, {"l1_ratio": 1}, {"standardize": True}, {"solver": "lbfgs"}])
@pytest.mark.parametrize(("dtype", "index"), [("f8", "i4"), ("f4", "i8"), ("i2", "i8"), ("f8", ">i4")])
def test_unsorted_and_duplicate_indices_stored_zeros_and_empty_rows(options, dtype, index):
    rng = np.random.default_rng(0)
    indptr = np.append(0, rng.integers(0, 9, 200).cumsum())
    data = sp.csr_array((rng.integers(-2, 3, indptr[-1]).astype(dtype), rng.integers(0, 6, indptr[-1]), indptr))
    data.indices, data.indptr = data.indices.astype(index), data.indptr.astype(index)
    clean = np.zeros(data.shape)
    np.add.at(clean, (np.arange(200).repeat(np.diff(indptr)), data.indices), data.data)
    assert_same_fit(data, clean, Y, **options)


def test_matrix_with_nothing_stored():
    model = LogisticRegression().fit(sp.csr_array((200, 3)), Y)
    assert not model.coef_.any()
    assert_allclose(model.predict_proba(sp.csr_array((1, 3)))[0, 1], Y.mean())


def test_four_million_columns():
    narrow, y = make_sparse(300, 20, 4)
    wide = sp.csr_array((narrow.data, narrow.indices * 200_000, narrow.indptr), (300, 4_000_000))
    model, expected = LogisticRegression().fit(wide, y), LogisticRegression().fit(narrow, y)
    assert_allclose(model.coef_[:, ::200_000], expected.coef_, atol=1e-6)
    assert_allclose(model.predict_proba(wide), expected.predict_proba(narrow), atol=1e-6)


@pytest.mark.parametrize(
    ("layout", "array"),
    [*((f, a) for f in ("csr", "csc", "bsr") for a in ("indices", "indptr")), ("coo", "row"), ("coo", "col")],
)
@pytest.mark.parametrize("value", [-5, 10**6])
def test_corrupt_indices_are_refused(layout, array, value):
    clean, y = make_sparse(100, 12, 3)
    model, data = LogisticRegression().fit(clean, y), clean.asformat(layout, copy=True)
    getattr(data, array)[2] = value
    for call in model.predict, lambda data: model.fit(data, y):
        with pytest.raises(ValueError, match=r"corrupt|index"):
            call(data)


@pytest.mark.parametrize("row", [[50], [-1], [0, 1, 2, 3, 4, 5, 6, 7]])
def test_corrupt_lists_are_refused(row):
    clean, y = make_sparse(100, 12, 3)
    data = clean.tolil()
    data.rows[0], data.data[0] = row, [1.0]
    with pytest.raises(ValueError, match="corrupt"):
        LogisticRegression().fit(data, y)


def with_entry(values, where, value):
    values = values.copy()
    values[where] = value
    return values


CORRUPTIONS = {
    "bsr-indptr-ends-at-zero": ("bsr", "indptr", lambda a: with_entry(with_entry(a, 2, 10**8), -1, 0)),
    "bsr-indptr-ends-below-zero": ("bsr", "indptr", lambda a: with_entry(a, -1, -5)),
    "bsr-blocks-do-not-tile": ("bsr", "data", lambda a: np.ones((len(a), 2, 5))),
    "bsr-empty-blocks": ("bsr", "data", lambda a: a[:, :0]),
    "bsr-flat-data": ("bsr", "data", np.ravel),
    "dia-few-offsets": ("dia", "offsets", lambda a: a[:2]),
    "dia-few-diagonals": ("dia", "data", lambda a: a[:2]),
    "dia-repeated-offsets": ("dia", "offsets", np.zeros_like),
    "dia-fractional-offsets": ("dia", "offsets", lambda a: a + 0.5),
    "dia-flat-data": ("dia", "data", lambda a: a[:, 0]),
    "lil-few-rows": ("lil", "rows data", lambda a: a[:5]),
    "lil-many-rows": ("lil", "rows data", lambda a: a.repeat(50)),
    "lil-no-list": ("lil", "rows data", lambda a: with_entry(a, 3, None)),
    "lil-huge-index": ("lil", "rows data", lambda a: with_entry(a, 3, [2**70])),
    **{f"{f}-short-data": (f, "data", lambda a: a[:5]) for f in ("bsr", "coo", "csc", "csr")},
    **{f"{f}-short-indptr": (f, "indptr", lambda a: a[:5]) for f in ("bsr", "csc", "csr")},
    **{f"{f}-falling-indptr": (f, "indptr", lambda a: with_entry(a, -1, 0)) for f in ("csc", "csr")},
    "dok-outside": ("dok", "_dict", lambda entries: entries | {(10**6, 0): 1.0}),
}


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("fault", CORRUPTIONS)
def test_inconsistent_sparse_matrices_are_refused(fault):
    (clean, y), (layout, names, corrupt) = make_sparse(100, 12, 3), CORRUPTIONS[fault]
    model = LogisticRegression().fit(clean, y)
    data = clean.tobsr((2, 3)) if layout == "bsr" else clean.asformat(layout, copy=True)
    for name in names.split():
        setattr(data, name, corrupt(getattr(data, name)))
    for call in model.predict, lambda data: model.fit(data, y), lambda data: model.fit_chunks([(data, y)]):
        with pytest.raises(ValueError, match="corrupt"):
            call(data)


def test_a_corrupt_matrix_of_the_wrong_type_is_not_printed():
    data = sp.dia_array((X[:100] + 1j, -np.arange(100)), X.shape)
    data.offsets = data.offsets[:1]
    with pytest.raises(ValueError, match="real numbers, not complex128"):
        LogisticRegression().fit(data, Y)


@pytest.mark.parametrize("offset", [4, -200, 2**31 - 1, -(2**31), 2**32 + 1])
def test_a_diagonal_outside_the_matrix_holds_nothing(offset):
    data = sp.dia_array((X[:3], [0, -5, 2]), X.shape)
    data.offsets = np.array([0, -5, offset])
    assert_same_fit(data, sp.dia_array((X[:2], [0, -5]), X.shape).toarray(), Y)


WORDS = np.array(["no", "yes"])[Y]
LABELS = {
    "text": WORDS,
    "bytes": WORDS.astype("S"),
    "objects": WORDS.astype(object),
    "variable-width": WORDS.astype("T"),
    "list": WORDS.tolist(),
    "booleans": Y > 0,
    "signs": 2 * Y - 1,
    "floats": 2.0 * Y - 1,
    "big-endian": Y.astype(">i2"),
    "small": (200 * Y - 100).astype(np.int8),
    "huge": Y + 2**62,
    "object-numbers": Y.astype(object),
    "series": pd.Series(WORDS, index=np.arange(200)[::-1]),
    "categorical": pd.Categorical(WORDS, ["yes", "maybe", "no"]),
    "categorical-series": pd.Series(pd.Categorical(WORDS, ["yes", "maybe", "no"])),
    "categorical-numbers": pd.Series(Y + 4, dtype="category"),
    "nullable": pd.Series(Y > 0, dtype="boolean"),
    "polars": pl.Series(WORDS),
    "polars-enum": pl.Series(WORDS, dtype=pl.Enum(["yes", "no"])),
    "polars-booleans": pl.Series(Y > 0),
    "xarray": xr.DataArray(WORDS),
    "sparse-series": pd.Series(Y, dtype="Sparse[int]"),
    "arrow-array": pa.array(WORDS.tolist()),
    "arrow": pa.chunked_array([WORDS.tolist()]),
}


@pytest.mark.parametrize("kind", LABELS)
def test_label_types(kind):
    y = LABELS[kind]
    model, expected = LogisticRegression().fit(X, y), LogisticRegression().fit(X, Y)
    assert_array_equal(model.coef_, expected.coef_)
    assert model.classes_.tolist() == sorted(set(np.asarray(y).tolist()))
    assert_array_equal(model.predict(X) == np.asarray(y), expected.predict(X) == Y)


def test_labels_as_a_column():
    for y in Y[:, None], pd.DataFrame({"y": WORDS}):
        with pytest.warns(DataConversionWarning):
            assert gap(LogisticRegression().fit(X, y), X, Y) < 1e-9


def test_many_text_classes():
    X, y = make_dense(900, 3, classes=25, spread=0.5)
    assert len(LogisticRegression().fit(X, y.astype(str)).classes_) == 25


def changed(values, where, value, dtype=float):
    values = values.astype(dtype)
    values[where] = value
    return values


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": np.ones(200)}, "only one class"),
        ({"y": X[:, 0]}, "continuous"),
        ({"y": None}, "y is None"),
        ({"y": Y[1:]}, "inconsistent numbers"),
        ({"y": pd.Series(WORDS[1:])}, "inconsistent numbers"),
        ({"y": np.column_stack([Y, Y])}, "1d array"),
        ({"y": changed(Y, 3, np.nan)}, "y contains NaN or a missing label, first at row 3. Drop"),
        ({"y": changed(Y, 3, np.inf)}, "y contains inf"),
        ({"y": changed(WORDS, 3, None, object)}, "missing label, first at row 3"),
        ({"y": pd.Series(changed(WORDS, 3, None, object), dtype="category")}, "missing label, first at row 3"),
        ({"y": changed(WORDS, 3, 1, object)}, "mixes labels"),
        ({"y": np.ma.masked_equal(Y, 1)}, "masked"),
        ({"X": changed(X, (7, 2), np.nan)}, "NaN, first at row 7, column 2"),
        ({"X": changed(X, (199, 3), -np.inf, "f4")}, "infinity, first at row 199, column 3"),
        ({"X": sp.csc_array(changed(X, (7, 2), np.inf))}, "infinity, first at row 7, column 2"),
        ({"X": changed(X, (7, 2), np.nan), "sample_weight": changed(np.ones(200), 7, 0)}, "NaN, first at row 7"),
        ({"X": X[:0], "y": Y[:0]}, "0 sample"),
        ({"X": sp.csr_array((0, 3)), "y": Y[:0]}, "0 sample"),
        ({"X": X[:, :0]}, "0 feature"),
        ({"X": X[:, 0]}, "2D array"),
        ({"X": X + 1j}, "Complex"),
        ({"X": X.astype(str)}, "strings"),
        ({"X": np.ma.masked_less(X, 0)}, "masked"),
        ({"sample_weight": changed(np.ones(200), 5, -1)}, "Negative.*row 5"),
        ({"sample_weight": changed(np.ones(200), 5, np.nan)}, "sample_weight contains NaN"),
        ({"sample_weight": np.zeros(200)}, "weight is zero"),
        ({"sample_weight": np.full(200, 1e308)}, "too large"),
        ({"sample_weight": np.ones(3)}, "sample_weight must have shape"),
        ({"offset": np.ones((200, 2))}, "offset must have shape"),
        ({"offset": np.full(200, np.inf)}, "offset contains inf"),
    ],
)
def test_bad_input_is_refused_and_the_model_kept(arguments, message):
    model = LogisticRegression().fit(X[:, :2], Y)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": X, "y": Y} | arguments)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    "options",
    [
        *({"C": C} for C in (0, -1, np.nan, "1", None)),
        {"l1_ratio": 1.5},
        {"fit_intercept": "no"},
        {"class_weight": "auto"},
        {"class_weight": {0: -1}},
        {"class_weight": {"0": 2}},
        {"solver": "fast"},
        {"missing": "drop"},
        {"tol": -1},
        {"max_iter": 0.5},
        {"n_threads": 0},
        *({"penalty_factor": factor} for factor in ([1, 2], -1, np.nan, "a", {"x9": 1}, {"x1": "a"})),
        *({"bounds": bounds} for bounds in (0, (1, 0), (np.nan, 1), (0, 1, 2), {"x1": (1, 0)})),
    ],
    ids=str,
)
def test_bad_parameters_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        LogisticRegression(**options).fit(X, Y)


def test_weights_that_leave_one_class_are_named():
    with pytest.warns(ConvergenceWarning, match="only one class with non-zero weight"):
        assert LogisticRegression().fit(X, Y, sample_weight=Y).predict(X).all()


def test_arguments_are_not_changed():
    arguments = {"X": X, "y": Y + 1.0, "sample_weight": np.arange(200.0), "offset": X[:, 0].copy()}
    before = copy.deepcopy(arguments)
    LogisticRegression(class_weight="balanced", standardize=True).fit(**arguments)
    for name, values in before.items():
        assert_array_equal(arguments[name], values)


@pytest.mark.parametrize("dtype", [int, str])
def test_an_id_as_the_label_is_refused_with_its_size(dtype):
    with pytest.raises(ValueError, match=r"600,000 classes.*would need 2,880 GB.*an ID"):
        LogisticRegression().fit(np.ones((600_000, 1)), np.arange(600_000).astype(dtype))
    with pytest.warns(UserWarning, match="30 classes in 30 rows"):
        LogisticRegression().fit(X[:30], np.arange(30).astype(dtype))


def test_too_many_columns_are_refused_with_their_size():
    with pytest.raises(ValueError, match="would need 24,000 GB"):
        LogisticRegression().fit(sp.csr_array((200, 10**12)), Y)


@pytest.mark.parametrize("hold", [np.asarray, pd.Series, pl.Series])
def test_dates_as_labels(hold):
    dates = np.array(["2020-01-01", "2021-01-01"], "M8[us]")[Y]
    model = LogisticRegression().fit(X, hold(dates))
    assert model.score(X, hold(dates)) == LogisticRegression().fit(X, Y).score(X, Y)
    dates[7] = np.datetime64("NaT")
    with pytest.raises(ValueError, match="missing label"):
        model.fit(X, hold(dates))


@pytest.mark.parametrize("n_common", [2, 12])
def test_a_text_label_that_occurs_once_among_many(n_common):
    y = np.array(list("bcdefghijklm"))[np.arange(5000) % n_common]
    y[1] = "a"
    model = LogisticRegression().fit(np.arange(5000)[:, None] % 3, y)
    assert model.classes_.tolist() == sorted(set(y))


@pytest.mark.parametrize("dtype", [pl.Int128, pl.UInt128])
def test_128_bit_integers(dtype):
    counts = np.arange(200) % 7
    narrow = pl.DataFrame({"a": counts, "b": counts % 2 + Y})
    wide, (y, weight) = narrow.cast(dtype), (pl.Series(values, dtype=dtype) for values in (Y, counts))
    expected = LogisticRegression().fit(narrow, Y, counts, counts)
    chunks = [{"X": wide, "y": y, "sample_weight": weight, "offset": weight}]
    for model in LogisticRegression().fit(wide, y, weight, weight), LogisticRegression().fit_chunks(chunks):
        assert model.classes_.tolist() == [0, 1]
        assert_allclose(model.predict_proba(wide, weight), expected.predict_proba(narrow, counts), atol=1e-6)


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/a/b", {"memory.max": "max", "a/memory.max": "200000000", "a/b/memory.max": "max"}),
        ("0::/", {"memory.max": "200000000"}),
        ("5:cpu:/\n4:memory:/docker/hidden\n0::/", {"memory/memory.limit_in_bytes": "200000000"}),
    ],
)
def test_a_container_is_refused_what_its_cgroup_cannot_hold(own, files, tmp_path, monkeypatch):
    for name, text in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr("fastlogreg.data.limits.OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr("fastlogreg.data.limits.CGROUPS", tmp_path)
    with pytest.raises(ValueError, match=r"would need 240 MB.*may use 200 MB"):
        LogisticRegression().fit(sp.csr_array((200, 10**7)), Y)
