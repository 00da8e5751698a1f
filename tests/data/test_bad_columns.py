"""One error names every column that cannot be used, with the value at fault and the remedy."""

import io

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from fastlogreg import LogisticRegression, SGDLogisticRegression
from sample_tables import make_table

TABLE, Y = make_table()
TIMES = pd.Series(pd.date_range("2013-01-05 06:03:42", periods=60, freq="313h").repeat(10))
FITS = {
    "pandas": lambda df: LogisticRegression().fit(df, Y),
    "polars": lambda df: LogisticRegression().fit(pl.from_pandas(df), Y),
    "arrow": lambda df: LogisticRegression().fit(pa.table(df), Y),
    "stream": lambda df: SGDLogisticRegression().partial_fit(df, Y, [0, 1]),
    "chunks": lambda df: LogisticRegression().fit_chunks([(df[k : k + 50], Y[k : k + 50]) for k in range(0, 600, 50)]),
    "dask": lambda df: LogisticRegression().fit(dd.from_pandas(df, 4), dd.from_pandas(pd.Series(Y), 4)),
}


def refusal(call, *arguments):
    with pytest.raises(ValueError, match=r"[Cc]olumn") as caught:
        call(*arguments)
    return str(caught.value)


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S.%fZ", "%Y-%m-%d %H:%M:%S+01:00"),
        *("%m/%d/%Y", "%d/%m/%y %H:%M", "%d.%m.%Y", "%m/%d/%Y %I:%M:%S %p", "%d-%b-%y", "%d%b%Y:%H:%M:%S"),
        *("%B %d, %Y", "%d %B %Y", "%a, %d %b %Y %H:%M:%S GMT", "%a %b %d %H:%M:%S %Y", " %Y-%m-%d "),
        *("%Y-%m", "%b-%Y", "%H:%M", "0 days %H:%M:%S"),
        *("%Y%m%dT%H%M%S", "%Y-%m-%d-%H.%M.%S", "%Y_%m_%d"),
    ],
)
def test_dates_as_text_are_refused_unless_they_are_categorical(form):
    dates = TIMES.dt.strftime(form).mask(TIMES.index % 3 == 0, "?")
    message = refusal(FITS["pandas"], TABLE.assign(when=dates))
    assert message.startswith("Column 'when' is text, but holds dates")
    assert any(repr(date.strip()) in message for date in dates if date != "?")
    model = FITS["pandas"](TABLE.assign(when=dates.astype("category")))
    assert len(model.term_names_) == 10 + dates.nunique()


@pytest.mark.parametrize(
    "levels",
    [
        ["Jan", "Feb", "May"],
        ["Mon", "Tue"],
        ["10-14", "15-19", "20-24"],
        ["2014-15", "2015-16"],
        ["1-2-3", "4-4-2"],
        ["2020Q1", "2020Q2"],
        ["yes", "?", "unknown"],
        [*"abcdefghij", *[None] * 590],
    ],
    ids=lambda levels: levels[0],
)
def test_true_categories_are_fitted(levels):
    model = FITS["pandas"](TABLE.assign(kind=np.resize(np.array(levels, object), 600)))
    assert len(model.term_names_) == 10 + len(set(levels))


@pytest.mark.parametrize("separator", [" ", "\N{NO-BREAK SPACE}", "\N{NARROW NO-BREAK SPACE}", "'", "."])
def test_numbers_with_any_thousands_separator_are_not_fitted_as_levels(separator):
    prices = [f"{k % 9 + 1}{separator}250,50" for k in range(600)]
    assert refusal(FITS["pandas"], TABLE.assign(price=prices)).startswith("Column 'price' is text, but holds numbers")


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("blank", [None, "", " ", "N/A", "unknown"])
def test_an_id_that_is_mostly_blank_is_refused(fit, blank):
    cases = [blank if k % 10 else f"13CF{k:04}A" for k in range(600)]
    message = refusal(FITS[fit], TABLE.assign(case=cases))
    assert message.startswith("Column 'case' has a different value in nearly every row")
    assert "(60 in 60), such as '13CF0000A'" in message


@pytest.mark.parametrize("blank", ["0", "not given"])
def test_an_id_with_its_own_word_for_a_blank_is_refused(blank):
    cases = [blank if k % 3 else f"13CF{k:04}A" for k in range(600)]
    assert "like an ID" in refusal(FITS["pandas"], TABLE.assign(case=cases))


@pytest.mark.parametrize("fit", FITS)
def test_one_error_lists_every_bad_column(fit):
    marked = {f"rate{j}": np.where(np.arange(600) % 40 == j, "?", TABLE.income.round(j).astype(str)) for j in range(22)}
    df = TABLE.assign(**marked, when=TIMES, user=[f"u{k}" for k in range(600)], price=["$1,200", "$7"] * 300)
    count, rates, when, user, price = refusal(FITS[fit], df).splitlines()
    assert count == "X has 25 columns that cannot be used."
    assert ", ".join(map(repr, marked)) + " is text, but holds numbers, and '?'" in rates
    assert "na_values=['?']" in rates
    assert when.startswith("Column 'when' holds Datetime values, such as 2013-01-05 06:03:42")
    assert user.startswith("Column 'user' has a different value")
    assert price.startswith("Column 'price' is text, but holds numbers such as '$1,200'")


def test_columns_that_are_not_finite_are_listed_too():
    df = TABLE.assign(a=np.nan, b=np.inf, c=np.nan)
    for table in df, df.drop(columns=["size", "city"]):
        lines = refusal(FITS["pandas"], table).splitlines()
        assert lines[1:] == ["Columns with NaN: 'a', 'c'.", "Columns with infinity: 'b'."]
    lines = refusal(FITS["pandas"], df.assign(when=TIMES)).splitlines()
    assert lines[0] == "X has 4 columns that cannot be used."
    assert lines[1].startswith("Each of the columns 'a', 'c' contains NaN")
    assert "2 columns" in refusal(LogisticRegression(missing="indicator").fit, df.assign(when=TIMES), Y)


@pytest.mark.parametrize("fit", ["chunks", "dask"])
def test_values_that_are_not_finite_are_listed_from_all_partitions(fit):
    rows = np.arange(600)
    df = TABLE.assign(a=np.where(rows == 3, np.nan, 1), b=np.where(rows == 300, np.inf, 1))
    df = df.assign(c=np.where(rows >= 550, np.nan, 1))
    count, gaps, infinite = refusal(FITS[fit], df).splitlines()
    assert count == "X has 3 columns that cannot be used."
    assert gaps.startswith("Each of the columns 'a', 'c' contains NaN")
    assert infinite.startswith("Column 'b' contains infinity")
    assert refusal(FITS[fit], df.assign(when=TIMES)).startswith("X has 4 columns")


def test_a_marker_in_only_some_chunks_of_a_file_is_named_and_the_remedy_works():
    df = TABLE.assign(income=TABLE.income.mask(TABLE.index == 250), visits=TABLE.visits.mask(TABLE.index == 3), y=Y)
    text, model = df.to_csv(index=False, na_rep="?"), LogisticRegression(missing="indicator")

    def chunks(**options):
        with pd.read_csv(io.StringIO(text), chunksize=200, **options) as reader:
            yield from ((chunk, chunk.pop("y")) for chunk in reader)

    message = refusal(model.fit_chunks, chunks)
    assert "'income', 'visits' holds numbers in one chunk and categories in another, such as '?'" in message
    assert "income[missing]" in model.fit_chunks(lambda: chunks(na_values=["?"])).term_names_


def test_prediction_lists_every_column_that_should_hold_numbers():
    new = TABLE[:2].assign(income=["1.5", "?"], member=TIMES, visits=["3", "many"])
    _, income, member, visits = refusal(FITS["pandas"](TABLE).predict, new).splitlines()
    assert income.startswith("Column 'income' must hold numbers, but has '?'")
    assert member.startswith("Column 'member' holds Datetime")
    assert visits.startswith("Column 'visits' must hold numbers, but has 'many'")
