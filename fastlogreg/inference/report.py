"""A summary as text and as HTML, both from the same cells."""

from collections.abc import Iterator
from html import escape
from math import isfinite
from typing import TYPE_CHECKING, Any

import numpy as np

from .rank import AT_BOUND, COLLINEAR, CONSTANT, SEPARATED

if TYPE_CHECKING:
    from .summary import Summary

Table = list[list[str]]  # the first row is the heading, and the first column holds names

COLUMNS = "coef", "std_err", "z", "p_value", "ci_lower", "ci_upper"
FEW_CLUSTERS = 40
MARKS = {
    AT_BOUND: "At a bound, so without figures: {}. The other figures are conditional on the values at the bounds.",
    COLLINEAR: "Collinear with other terms, so dropped: {}. The figures of those others include their effect.",
    CONSTANT: "Constant, so without figures: {}.",
    SEPARATED: "Separated, so without a finite estimate: {}. The other figures are those of the limiting fit.",
}


def as_text(summary: "Summary") -> str:
    blocks = ["\n".join(_heading(summary)), *map(aligned, _tables(summary)), "\n".join(_notes(summary))]
    return "\n\n".join(filter(None, blocks))


def as_html(summary: "Summary") -> str:
    def row(cells: list[str], tag: str) -> str:
        sides = ["left"] + ["right"] * len(cells)
        tagged = (f'<{tag} style="text-align:{s}">{escape(c)}</{tag}>' for s, c in zip(sides, cells, strict=False))
        return f"<tr>{''.join(tagged)}</tr>"

    title, *facts = map(escape, _heading(summary))
    parts = [f"<p><strong>{title}</strong><br>{'<br>'.join(facts)}</p>"]
    for heading, *rows in _tables(summary):
        body = "".join(row(cells, "td") for cells in rows)
        parts.append(f"<table><thead>{row(heading, 'th')}</thead><tbody>{body}</tbody></table>")
    parts += [f"<p>{escape(note)}</p>" for note in _notes(summary)]
    # These classes keep a notebook from reading "$5 to $10" as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _heading(summary: "Summary") -> list[str]:
    model = "Firth logistic" if summary.firth else "Logistic" if len(summary.classes) == 1 else "Multinomial logistic"
    compared = name(summary.classes[0]) if len(summary.classes) == 1 else "each class"
    errors = f"{summary.cov_type} standard errors"
    if summary.n_clusters:
        errors = f"standard errors clustered in {summary.n_clusters:,} groups"
    weights = f", {summary.weight_type} weights" if summary.weight_type else ""
    likelihoods = {
        "log-likelihood": summary.log_likelihood,
        "null": summary.null_log_likelihood,
        "penalised": summary.penalised_log_likelihood,
        "AIC": summary.aic,
        "BIC": summary.bic,
    }
    figures = ", ".join(f"{name} {value:.3f}" for name, value in likelihoods.items() if np.isfinite(value))
    return [
        f"{model} regression: {compared} against {name(summary.base_class)}",
        f"{summary.n_obs:,.12g} observations{weights}, {errors}",
        f"{figures}, McFadden's R2 {summary.mcfadden_r2:.4f}",
        *[f"deviance {summary.deviance:.3f}, dispersion {summary.dispersion:.4g}"] * isfinite(summary.dispersion),
    ]


def _tables(summary: "Summary") -> Iterator[Table]:
    level, n_terms = f"{100 * (1 - summary.alpha):g}%", len(summary.terms)
    heading = ["coef", "std err", "z", "p", f"{level} low", f"{level} high", "odds ratio", "OR low", "OR high", ""]
    rows = [
        [
            *map(cell, COLUMNS, (coef, error, z, p, low, high)),
            *map(_odds_ratio, (np.nan if mark else coef, low, high)),
            mark,
        ]
        for coef, error, z, p, low, high, *_, mark in zip(*summary.columns().values(), strict=True)
    ]
    width, references = len(heading) + any(summary.marks), ["", *summary._compared_with]
    for k, label in enumerate(summary.classes):
        table = [["term" if len(summary.classes) == 1 else f"class {name(label)}", *heading]]
        for j, (term, cells) in enumerate(zip(summary.terms, rows[k * n_terms :], strict=False)):
            if summary.references and references[j + 1] not in ("", references[j]):
                table.append([name(references[j + 1]), "reference", *[""] * (len(heading) - 1)])
            table.append([name(term), *cells])
        yield [row[:width] for row in table]
    overall = summary.cov_type == "classical"
    tests = [("all terms (likelihood ratio)", summary.lr_test) if overall else ("all terms (Wald)", summary.wald_test)]
    tests += [(f"{name(column)} (Wald)", test) for column, test in summary.joint_tests.items()]
    body = [[title, _number(test.statistic, ".2f"), str(test.df), _p_value(test.p_value)] for title, test in tests]
    yield [["joint test", "chi2", "df", "p"], *body]


def _notes(summary: "Summary") -> Iterator[str]:
    for mark, note in MARKS.items():
        if terms := [name(term) for term, own in zip(summary.terms, summary.marks, strict=True) if own == mark]:
            yield note.format(", ".join(terms[:20]) + f" and {len(terms) - 20} more" * (len(terms) > 20))
    if summary.n_separated:
        yield f"The separated terms predict {summary.n_separated:,} row(s) exactly, which inform no other term."
    for reference in summary.references.values():
        marks = [mark for mark, own in zip(summary.marks, summary._compared_with, strict=True) if own == reference]
        if summary.marks[0] == SEPARATED and SEPARATED in marks and "" not in marks:
            yield (
                f"The reference level {name(reference)} is itself separated. Make another level the first, or compare"
                " the others with contrast."
            )
    if summary.profile:
        yield "The terms' intervals and p-values come from the profile of the penalised likelihood, not from z."
        if np.isnan(summary.p_value + summary.conf_int.sum(axis=1))[np.isfinite(summary.std_err)].any():
            yield "A profile without figures is flat or has several peaks. Look for extreme outliers in X."
    if 0 < summary.n_clusters < FEW_CLUSTERS:
        yield f"With fewer than {FEW_CLUSTERS} clusters, p-values tend to be too small and intervals too narrow."


def name(label: object) -> str:
    """On one line, and with nothing that a terminal would act on."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(label))


def _number(value: float, form: str = "#.4g") -> str:
    return "-" if np.isnan(value) else format(value, form).rstrip(".")


def _odds_ratio(coef: float) -> str:
    """With three digits of its distance from 1, which is tiny for a column in small units."""
    if not 0 < abs(coef) < 0.05:
        return "inf" if coef > 700 else _number(np.exp(coef))
    change = np.expm1(coef)
    return f"1{change:+.2e}" if abs(change) < 1e-6 else f"{1 + change:.{2 - int(np.floor(np.log10(abs(change))))}f}"


def cell(column: str, value: Any) -> str:
    if isinstance(value, str | np.integer):
        return str(value)
    if column == "p_value":
        return _p_value(value)
    return _number(value, ".2f" if column in ("z", "statistic", "aic") else "#.4g")


def _p_value(p: float) -> str:
    return "<1e-300" if p < 1e-300 else _number(p, ".1e" if p < 1e-3 else ".4f")


def aligned(table: Table) -> str:
    first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    lines = ["  ".join([head.ljust(first), *map(str.rjust, cells, widths)]).rstrip() for head, *cells in table]
    return "\n".join([lines[0], "-" * max(map(len, lines)), *lines[1:]])
