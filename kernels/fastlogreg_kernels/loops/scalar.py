"""Functions of one number. None branches or calls the C library, so loops over them vectorise."""

from .compiler import helper, inline
from .primitives import from_bits, to_bits
from .types import Bits

ROUNDER = 6755399441055744.0  # 1.5 * 2**52: adding it rounds to a whole number, kept in the low bits
LN2_HIGH = 0.6931471803691238  # ends in 21 zero bits, so its product with an exponent is exact
LN2_LOW = 1.9082149292705877e-10


@helper
def exp_neg(a: float) -> float:
    """exp(-a) for a >= 0, as 2**k * exp(r) with a Chebyshev fit on |r| <= log(2) / 2."""
    x: float = -750.0 if a > 750.0 else -a  # this order lets NaN through
    rounded: float = x * 1.4426950408889634 + ROUNDER
    k: float = rounded - ROUNDER
    r: float = (x - k * LN2_HIGH) - k * LN2_LOW
    r2: float = r * r  # two short chains of products overlap, where one long chain would wait
    odd: float = (2.510038549551032e-08 * r2 + 2.7557268459997064e-06) * r2 + 0.00019841269863053618
    odd = (odd * r2 + 0.008333333333330062) * r2 + 0.16666666666666669
    even: float = (2.7620088445409746e-07 * r2 + 2.4801521295954376e-05) * r2 + 0.0013888888917213717
    even = (even * r2 + 0.04166666666662413) * r2 + 0.5000000000000001
    p: float = ((odd * r + even) * r2 + r) + 1.0
    # 2**(k + 64) is always a normal number; the last factor, 2**-64, underflows gradually.
    return p * from_bits(((to_bits(rounded) + 1087) & 2047) << 52) * 5.421010862427522e-20


@helper
def log1p_unit(x: float) -> float:
    """log(1 + x) for 0 <= x <= 1, as 2 atanh(u / 2) with a Chebyshev fit in u**2."""
    u: float = x / (1.0 + 0.5 * x)
    t: float = u * u
    t2: float = t * t
    odd: float = (7.707617574664846e-08 * t2 + 9.156091926262446e-07) * t2 + 1.8781213458201444e-05
    odd = (odd * t2 + 0.00043402778744976297) * t2 + 0.012500000000004558
    even: float = (1.6786076519288395e-07 * t2 + 4.063154360856609e-06) * t2 + 8.877826873111747e-05
    even = (even * t2 + 0.0022321428568053718) * t2 + 0.08333333333333333
    return u + (u * t) * (odd * t + even)


@helper
def log_above_one(x: float) -> float:
    """log(x) for finite x >= 1."""
    biased: Bits = (to_bits(x) >> 52) & 2047
    exponent: float = from_bits(to_bits(ROUNDER) + biased) - (ROUNDER + 1023.0)
    return exponent * 0.6931471805599453 + log1p_unit(x * from_bits(((2046 - biased) & 2047) << 52) - 1.0)


@helper
def slope(e: float) -> float:
    """The sigmoid's derivative at z, given e = exp_neg(abs(z))."""
    return e / (1.0 + e * (2.0 + e))


@inline
def sigmoid(z: float) -> float:
    """1 / (1 + exp(-z))."""
    e: float = exp_neg(abs(z))
    return (1.0 if z >= 0.0 else e) / (1.0 + e)


@inline
def log_sigmoid(z: float) -> float:
    """log(sigmoid(z))."""
    return (z if z < 0.0 else 0.0) - log1p_unit(exp_neg(abs(z)))


@inline
def sigmoid_derivative(z: float) -> float:
    """sigmoid(z) * sigmoid(-z)."""
    return slope(exp_neg(abs(z)))


@inline
def soft_threshold(w: float, t: float) -> float:
    """w moved towards zero by t >= 0, stopping at zero."""
    held: float = w if w < t else t
    return w - (held if held > -t else -t)


@helper
def row_loss(z: float, e: float, y: float) -> float:
    """The log loss of the score z, given e = exp_neg(abs(z)).

    It is NaN if the score is not finite, which is how passes find bad data.
    """
    positive: float = z if z > 0.0 else 0.0
    return log1p_unit(e) + ((1.0 - y) * positive + y * (positive - z) + 0.0 * z)


@helper
def row_residual(z: float, e: float, y: float) -> float:
    """sigmoid(z) - y, without cancellation where the row is predicted well."""
    return ((1.0 - y) - y * e if z >= 0.0 else (1.0 - y) * e - y) / (1.0 + e)
