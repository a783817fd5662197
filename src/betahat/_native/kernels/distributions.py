"""The upper tail of the F distribution, which is also the two-sided tail of t, and its inverse."""

import math

import numpy as np

from betahat._native.kernels.decorators import inline, kernel
from betahat._native.signatures import OutputVector, Vector

_MAX_DF = 1e30  # indistinguishable from infinity
_MAX_TERMS = 1_000_000
_INFINITY_BITS = 0x7FF << 52


@inline
def _compute_stirling_remainder(z: float) -> float:
    """Return log Γ(z) less Stirling's approximation."""
    total = 0.0
    while z < 12:
        total += (z + 0.5) * math.log((z + 1) / z) - 1
        z += 1
    w = 1 / (z * z)
    return total + (1 / 12 - w * (1 / 360 - w * (1 / 1260 - w * (1 / 1680 - w * (1 / 1188 - w * 691 / 360360))))) / z


@inline
def _subtract_log(excess: float, ratio: float) -> float:
    """Return excess - log(ratio) without cancellation, where ratio = 1 + excess."""
    if abs(excess) > 0.5:
        return excess - math.log(ratio)
    w, series = excess / (2 + excess), 0.0
    for k in range(18):
        series = series * w * w + 1 / (37 - 2 * k)
    return w * (excess - 2 * w * w * series)


@inline
def _compute_beta_ratio(a: float, b: float, x: float, y: float, distance: float) -> float:
    """Return I_x(a, b), for y = 1 - x and distance = ay - bx > -1 (DiDonato and Morris's continued fraction)."""
    exponent = _compute_stirling_remainder(a + b) - _compute_stirling_remainder(a) - _compute_stirling_remainder(b)
    exponent -= a * _subtract_log(-distance / a, x * (a + b) / a) + b * _subtract_log(distance / b, y * (a + b) / b)
    fraction = upper = a * (distance + 1) / (a + 1)
    lower = 0.0
    for m in range(1, _MAX_TERMS):
        divisor = a + (2 * m - 1)
        term = m * (b - m) * x / divisor
        numerator = (a + (m - 1)) * (a + b + (m - 1)) * term * x / divisor
        denominator = m + term + (a + m) * (distance + 1 + m * (1 + y)) / (divisor + 2)
        upper, lower = denominator + numerator / upper, 1 / (denominator + numerator * lower)
        fraction *= upper * lower
        if abs(upper * lower - 1) < 5e-16:
            break
    return math.sqrt(a / (a + b) * b / math.tau) / fraction * math.exp(exponent)


@inline
def _compute_f_tail(f: float, df_tested: float, df_error: float) -> float:
    if not (f >= 0 and df_tested > 0 and df_error > 0):
        return math.nan
    a, b = min(df_error, _MAX_DF) / 2, min(df_tested, _MAX_DF) / 2
    odds = b / a * f
    if odds == 0 or odds == math.inf:
        return 1.0 if odds == 0 else 0.0
    x, y = 1 / (1 + odds), odds / (1 + odds)
    distance = b * ((f - 1) * x)
    is_complement = distance < x - y
    if is_complement:
        a, b, x, y, distance = b, a, y, x, -distance
    ratio = _compute_beta_ratio(a, b, x, y, distance)
    return 1 - ratio if is_complement else ratio


@kernel
def compute_f_tails(f: Vector, df_tested: Vector, df_error: Vector, tails: OutputVector) -> None:
    for i in range(len(tails)):
        tails[i] = _compute_f_tail(f[i], df_tested[i], df_error[i])


@kernel
def invert_f_tail(tail: float, df_tested: float, df_error: float, f: OutputVector) -> None:
    """Bisect on the bit patterns of the positive floats, which are in the order of their values."""
    low, high = 0, _INFINITY_BITS
    while high - low > 1:
        middle = low + (high - low) // 2
        f[0] = np.int64(middle).view(np.float64)
        if _compute_f_tail(f[0], df_tested, df_error) > tail:
            low = middle
        else:
            high = middle
