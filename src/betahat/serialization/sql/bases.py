"""The columns of each transform. Their arguments are never NaN."""

import math
from collections.abc import Sequence
from functools import singledispatch

import numpy as np

from betahat.encoding.transforms import Transform, TransformState
from betahat.encoding.transforms.bins import Bins
from betahat.encoding.transforms.fourier import Fourier
from betahat.encoding.transforms.moments import Center, Mean, Scale, StandardDeviation
from betahat.encoding.transforms.polynomial import Polynomial
from betahat.encoding.transforms.radial import Radial
from betahat.encoding.transforms.splines import Spline
from betahat.errors import BetahatError
from betahat.linalg.types import Array
from betahat.serialization.sql.functions import compute_remainder, keep_finite
from betahat.serialization.sql.query import Query
from betahat.serialization.sql.syntax import Operand, Sql, build_case, build_literal, build_sum, fill_template, multiply

_MOMENT_TEMPLATES = {
    Mean: "mean + 0 * x",
    Center: "x - mean",
    StandardDeviation: "sd + 0 * x",
    Scale: "(x - mean) / sd",
}


@singledispatch
def build_basis(basis: Transform, state: TransformState, query: Query, x: Sequence[Sql]) -> list[Sql]:
    raise BetahatError(f"The transform {type(basis).__name__} has no SQL form.", "Store its values as columns.")


@build_basis.register
def _build_moment(basis: Mean, state: TransformState, query: Query, x: Sequence[Sql]) -> list[Sql]:
    moments = {name: float(value) for name, value in state.items()}
    return [fill_template(_MOMENT_TEMPLATES[type(basis)], None, x=x[0], **moments)]


@build_basis.register
def _build_polynomial(basis: Polynomial, state: TransformState, query: Query, x: Sequence[Sql]) -> list[Sql]:
    columns = [build_literal(float(state["first"]))]
    for shift, carry, scale in zip(state["shift"], state["carry"], state["scale"], strict=True):
        previous: Operand = columns[-2] if len(columns) > 1 else 0.0
        template = "((x - shift) * q - p * carry) * scale"
        column = query.apply_template(
            template, x=x[0], q=columns[-1], p=previous, shift=shift, carry=carry, scale=scale
        )
        columns.append(query.store_value(column))
    return columns[1:]


def _find_interval(query: Query, x: Sql, cuts: Array) -> Sql:
    """Return the number of `cuts` that are at most `x`, or NULL if `x` is not finite."""
    x = query.store_value(keep_finite(query, x))
    limits = enumerate([*cuts.tolist(), math.inf])
    query.count_constants(len(cuts))
    return query.store_value(build_case(None, ((fill_template("x < cut", x=x, cut=cut), i) for i, cut in limits)))


@build_basis.register
def _build_bins(basis: Bins, state: TransformState, query: Query, x: Sequence[Sql]) -> list[Sql]:
    return [_find_interval(query, x[0], basis.get_cuts(state))]


@build_basis.register
def _build_spline(basis: Spline, state: TransformState, query: Query, x: Sequence[Sql]) -> list[Sql]:
    spline = basis.build_splines(state)
    piece = _find_interval(query, x[0], spline.breaks[1:])
    start, width = query.look_up(piece, range(len(spline.breaks)), np.column_stack([spline.breaks, spline.widths]))
    t = query.store_value(fill_template("(x - a) / b", x=query.store_value(x[0]), a=start, b=width))
    columns = []
    for coefficients in spline.coefficients.transpose(2, 0, 1):
        support = np.flatnonzero(coefficients.any(axis=1)).tolist()
        query.count_constants(coefficients[support].size)
        branches = [(index, _evaluate_horner(np.trim_zeros(coefficients[index], "b"), t)) for index in support]
        columns.append(build_case(piece.copy(), branches, multiply(0, t.copy())))
    return columns


def _evaluate_horner(coefficients: Array, t: Sql) -> Sql:
    result = build_literal(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        result = build_sum([build_literal(coefficient), multiply(t.copy(), result)])
    return result


@build_basis.register
def _build_radial(basis: Radial, state: TransformState, query: Query, x: Sequence[Sql]) -> list[Sql]:
    columns = []
    for center in state["centers"]:
        exponent = build_sum(
            query.apply_template("(x - c) * (x - c) * scale", x=value, c=coordinate, scale=-0.5 / width**2)
            for value, coordinate, width in zip(x, center, state["widths"], strict=True)
        )
        # Smaller values are negligible, and PostgreSQL would raise an error when their products underflow.
        columns.append(query.apply_template("CASE WHEN e < -150 THEN 0 ELSE EXP(e) END", e=exponent))
    return columns


@build_basis.register
def _build_fourier(basis: Fourier, state: TransformState, query: Query, x: Sequence[Sql]) -> list[Sql]:
    phase = compute_remainder(query, x[0], build_literal(basis.period))
    # sin(πh), which must be exactly 0 at integers, as in training.
    sine = "SIN(pi * (h - FLOOR(h + 0.5))) * (1 - 2 * (FLOOR(h + 0.5) - 2 * FLOOR((h + 0.5) / 2)))"
    half_turns = (
        query.apply_template("k * x / p + shift", k=2 * harmonic, x=phase, p=basis.period, shift=shift)
        for harmonic in range(1, int(basis.order) + 1)
        for shift in (0.0, 0.5)
    )
    return [query.apply_template(sine, h=h, pi=math.pi) for h in half_turns]
