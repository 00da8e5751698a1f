"""A summary as text and as HTML, both from the same cells."""

from collections.abc import Iterator
from html import escape
from typing import TYPE_CHECKING

import numpy as np

from .estimate import AT_BOUND, COLLINEAR, CONSTANT

if TYPE_CHECKING:
    from .summary import Summary

Table = list[list[str]]  # the first row is the heading, and the first column holds names

FEW_CLUSTERS = 40
MARKS = {
    AT_BOUND: "At a bound, so without figures: {}. The other figures are conditional on the values at the bounds.",
    COLLINEAR: "Collinear, so the data cannot tell them apart: {}. Drop one or more of them.",
    CONSTANT: "Constant, so without figures: {}.",
}


def as_text(summary: "Summary") -> str:
    blocks = ["\n".join(_heading(summary)), *map(_aligned, _tables(summary)), "\n".join(_notes(summary))]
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
    compared = _name(summary.classes[0]) if len(summary.classes) == 1 else "each class"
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
        f"{model} regression: {compared} against {_name(summary.base_class)}",
        f"{summary.n_obs:,.12g} observations{weights}, {errors}",
        f"{figures}, McFadden's R2 {summary.mcfadden_r2:.4f}",
    ]


def _tables(summary: "Summary") -> Iterator[Table]:
    level, n_terms = f"{100 * (1 - summary.alpha):g}%", len(summary.terms)
    heading = ["coef", "std err", "z", "p", f"{level} low", f"{level} high", "odds ratio", "OR low", "OR high", ""]
    rows = [
        [*map(_number, (coef, error)), _number(z, ".2f"), _p_value(p), *map(_number, rest), mark]
        for coef, error, z, p, *rest, mark in zip(*summary.columns().values(), strict=True)
    ]
    width = len(heading) + any(summary.marks)
    for k, label in enumerate(summary.classes):
        title = "term" if len(summary.classes) == 1 else f"class {_name(label)}"
        named = zip([title, *summary.terms], [heading, *rows[k * n_terms : (k + 1) * n_terms]], strict=True)
        yield [[_name(term), *cells][:width] for term, cells in named]
    overall = summary.cov_type == "classical"
    tests = [("all terms (likelihood ratio)", summary.lr_test) if overall else ("all terms (Wald)", summary.wald_test)]
    tests += [(f"{_name(name)} (Wald)", test) for name, test in summary.joint_tests.items()]
    body = [[name, _number(test.statistic, ".2f"), str(test.df), _p_value(test.p_value)] for name, test in tests]
    yield [["joint test", "chi2", "df", "p"], *body]


def _notes(summary: "Summary") -> Iterator[str]:
    for mark, note in MARKS.items():
        if terms := [_name(term) for term, own in zip(summary.terms, summary.marks, strict=True) if own == mark]:
            yield note.format(", ".join(terms[:20]) + f" and {len(terms) - 20} more" * (len(terms) > 20))
    if summary.profile:
        yield "The terms' intervals and p-values come from the profile of the penalised likelihood, not from z."
        if np.isnan(summary.p_value + summary.conf_int.sum(axis=1))[np.isfinite(summary.std_err)].any():
            yield "A profile without figures is flat or has several peaks. Look for extreme outliers in X."
    if 0 < summary.n_clusters < FEW_CLUSTERS:
        yield f"With fewer than {FEW_CLUSTERS} clusters, p-values tend to be too small and intervals too narrow."


def _name(name: object) -> str:
    """On one line, and with nothing that a terminal would act on."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(name))


def _number(value: float, form: str = "#.4g") -> str:
    return "-" if np.isnan(value) else format(value, form).rstrip(".")


def _p_value(p: float) -> str:
    return "<1e-300" if p < 1e-300 else _number(p, ".1e" if p < 1e-3 else ".4f")


def _aligned(table: Table) -> str:
    first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    lines = ["  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip() for name, *cells in table]
    return "\n".join([lines[0], "-" * max(map(len, lines)), *lines[1:]])
