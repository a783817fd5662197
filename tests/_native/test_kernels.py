"""Each kernel against its NumPy oracle or exact arithmetic, at sizes that end inside a vector or a panel."""

import os
import shutil
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.exact import compute_cross_products
from support.kernel_oracles import NumpyColumns, evaluate_piecewise

from betahat import BetahatError
from betahat._native import build, double_double, library, targets
from betahat.linalg.columns import Columns, broadcast_ones
from betahat.linalg.double_double import DoubleDouble, shift_gram
from betahat.linalg.factorize import factorize_keys, hash_strings
from betahat.linalg.linear_map import STRIDE, LinearMap
from betahat.linalg.piecewise import PiecewisePolynomial
from betahat.linalg.rounding import EXACT_ERROR
from betahat.linalg.solver import solve_normal_equations

SHAPES = [(1, 1), (7, 2), (255, 4), (257, 5), (4099, 11), (700, 171)]


def generate_columns(row_count, column_count):
    """Return ones, then columns of every type and layout in turn."""
    rng = np.random.default_rng(row_count)
    matrix = 1e3 * rng.normal(1, 1, (row_count, column_count))
    conversions = [
        np.copy,
        lambda x: x,
        lambda x: x[::-1],
        *(lambda x, t=t: x.astype(t) for t in ["f4", "i8", "i4", "i2"]),
    ]
    return [
        broadcast_ones(row_count),
        *(conversions[j % len(conversions)](column) for j, column in enumerate(matrix.T)),
    ], rng


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("row_count", "column_count"), SHAPES)
def test_sums_of_products_equal_the_oracle(row_count, column_count, weighted):
    columns, rng = generate_columns(row_count, column_count)
    weights, shifts = rng.random(row_count) if weighted else None, np.append(0, rng.random(column_count))
    native, oracle = Columns(columns, weights), NumpyColumns(columns, weights)
    expected = oracle.compute_exact_gram()
    scale = np.sqrt(np.outer(*[expected.hi.diagonal()] * 2))
    assert (np.abs((native.compute_exact_gram() - expected).hi) <= EXACT_ERROR * scale).all()
    assert (np.abs(native.compute_fast_gram(shifts).hi - oracle.compute_fast_gram(shifts).hi) <= 1e-14 * scale).all()
    assert_array_equal(native.bounds, oracle.bounds)
    assert_array_equal(Columns(columns).bounds, oracle.bounds)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("row_count", "column_count"), SHAPES)
def test_group_grams_equal_the_products_of_each_group(row_count, column_count, weighted):
    columns, rng = generate_columns(row_count, column_count)
    weights, shifts, groups = rng.random(row_count), rng.random(len(columns)), rng.integers(3, size=row_count)
    actual, rows = np.zeros((4, len(columns), -(-len(columns) // 8) * 8)), np.transpose(columns) - shifts
    Columns(columns, weights if weighted else None).add_group_grams(shifts, groups, actual)
    expected = [rows.T * ((groups == group) * weights**weighted) @ rows for group in range(4)]
    assert_allclose(np.triu(actual[..., : len(columns)]), np.triu(expected), rtol=1e-12, atol=1e-6)


@pytest.mark.parametrize(("row_count", "column_count"), SHAPES[1:])
def test_fast_sums_skip_and_count_missing_values(row_count, column_count):
    columns, rng = generate_columns(row_count, column_count)
    for column in columns[1:5]:
        column[rng.random(row_count) < 0.2] = np.nan
    is_null = rng.random((column_count + 1, row_count)) < 0.1 / column_count
    is_null[0] = False
    validity = np.packbits(np.pad(~is_null, [(0, 0), (0, -row_count % 64)]), axis=1, bitorder="little").view(np.int64)
    is_missing, shifts = np.isnan(columns) | is_null, np.append(0, rng.random(column_count))
    native, oracle = Columns(columns), NumpyColumns([column[~is_missing.any(axis=0)] for column in columns])
    missing_counts, expected = np.zeros(column_count + 1, np.int64), oracle.compute_fast_gram(shifts).hi
    scale = np.sqrt(np.outer(*[expected.diagonal()] * 2))
    actual = native.compute_fast_gram(shifts, validity, missing_counts).hi
    assert (np.abs(actual - expected) <= 1e-14 * scale).all()
    assert_array_equal(missing_counts, is_missing.sum(axis=1))
    assert_array_equal(native.bounds, oracle.bounds)


def test_bounds_ignore_missing_values():
    column = np.r_[np.full(8, -5.0), np.full(8, 7.0), np.full(8, np.nan), np.zeros(8), np.nan]
    assert_array_equal(Columns([column]).bounds, [[-5], [7]])


def test_exact_sums_keep_their_stated_error():
    columns, _ = generate_columns(100_003, 6)
    actual, expected = Columns(columns).compute_exact_gram(), compute_cross_products(columns)
    for i, j in np.ndindex(actual.shape):
        error = Fraction(actual.hi[i, j]) + Fraction(actual.lo[i, j]) - expected[i][j]
        assert error**2 <= Fraction(EXACT_ERROR) ** 2 * expected[i][i] * expected[j][j]


@pytest.mark.parametrize("output_count", [1, STRIDE, 3 * STRIDE])
@pytest.mark.parametrize(("row_count", "column_count"), SHAPES)
def test_linear_maps_equal_the_oracle(row_count, column_count, output_count):
    columns, rng = generate_columns(row_count, column_count)
    lookups = [
        (rng.integers(-2, 8, row_count), rng.normal(size=(6, output_count)), column) for column in (0, 1, column_count)
    ]
    linear_map = LinearMap(
        np.append(0, rng.random(column_count)), rng.normal(size=(column_count + 1, output_count)), lookups
    )
    native, oracle = Columns(columns), NumpyColumns(columns)
    if output_count == 1:
        negated = linear_map._replace(
            weights=-linear_map.weights, lookups=[(groups, -table, j) for groups, table, j in linear_map.lookups]
        )
        expected = oracle.combine_columns(linear_map)
        assert_array_equal(native.combine_columns(linear_map), [expected])
        assert_array_equal(native.combine_columns(linear_map, negated), [expected, -expected])
        return
    assert_allclose(native.compute_squared_norms(linear_map), oracle.compute_squared_norms(linear_map), rtol=1e-12)
    actual, expected = np.zeros((2, output_count, row_count + STRIDE))
    native.multiply_rows(linear_map, slice(row_count // 3, row_count), actual)
    oracle.multiply_rows(linear_map, slice(row_count // 3, row_count), expected)
    assert_allclose(actual[:, : row_count - row_count // 3], expected[:, : row_count - row_count // 3], atol=1e-9)


def test_compiled_arithmetic_gives_the_same_bits():
    rng = np.random.default_rng(0)
    a = DoubleDouble(*double_double.two_product(*rng.normal(size=(2, 300, 300))))
    for b in (a.T, a[0], a[:, :1], a[0, 0]):
        operands = a.hi, a.lo, b.hi, b.lo
        for actual, operation in zip((a + b, a * b, a / b, a + b.hi, a * b.hi), double_double.OPERATIONS, strict=True):
            assert_array_equal([actual.hi, actual.lo], operation(*operands[: operation.__code__.co_argcount]))


@pytest.mark.parametrize("dtype", ["i4", "u4", "i8"])
@pytest.mark.parametrize("key_limit", [3, 50_000])
def test_keys_are_numbered_by_first_appearance(key_limit, dtype):
    keys = np.random.default_rng(0).integers(-key_limit, key_limit, 100_000).astype(dtype)
    codes, first_indices = factorize_keys(keys)
    assert_array_equal(first_indices, np.sort(np.unique(keys, return_index=True)[1]))
    assert_array_equal(keys[first_indices][codes], keys)


def test_strings_share_a_hash_only_if_equal():
    distinct = [b"\0" * length for length in range(40)]
    distinct += [
        b"a" * prefix_length + b"b" + b"a" * suffix_length for prefix_length in range(40) for suffix_length in range(40)
    ]
    strings = [*distinct, *distinct[::-1]]
    keys = hash_strings(np.frombuffer(b"".join(strings), np.uint8), np.cumsum([0, *map(len, strings)]))
    assert len(set(keys)) == len(distinct)
    assert_array_equal(keys, keys[::-1])


def convert_to_fractions(values):
    return np.vectorize(lambda high, low: Fraction(high) + Fraction(low), otypes=[object])(values.hi, values.lo)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("row_count", [1, 9, 300])
def test_double_double_columns_are_summed_with_their_low_parts(row_count, weighted):
    rng = np.random.default_rng(row_count)
    first, second = (DoubleDouble(*double_double.two_product(*rng.normal(size=(2, row_count)))) for _ in range(2))
    columns = [broadcast_ones(row_count), first, rng.normal(size=row_count), second]
    weights = rng.random(row_count) if weighted else None
    values = convert_to_fractions(DoubleDouble.stack(columns))
    weighted_values = values * convert_to_fractions(DoubleDouble(weights)) if weighted else values
    expected = weighted_values @ values.T
    tolerance = EXACT_ERROR * np.sqrt(np.outer(*[expected.diagonal().astype(float)] * 2))
    assert (abs(convert_to_fractions(Columns(columns, weights).compute_exact_gram()) - expected) <= tolerance).all()

    codes, pairs = rng.integers(0, 3, row_count), np.array(np.triu_indices(4)).T
    actual = convert_to_fractions(Columns(columns, weights).compute_group_sums(codes, 3, pairs))
    for group in range(3):
        expected = weighted_values[:, codes == group] @ values[:, codes == group].T
        assert (abs(actual[group] - expected[*pairs.T]) <= tolerance[*pairs.T]).all()


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("pair_count", [1, 2, 5, 10])
@pytest.mark.parametrize("row_count", [1, 257, 2000])
def test_group_sums_equal_the_oracle(row_count, pair_count, weighted):
    columns, rng = generate_columns(row_count, 3)
    weights, codes = rng.random(row_count) if weighted else None, rng.integers(0, 300, row_count)
    arguments = codes, 300, np.array(np.triu_indices(4)).T[:pair_count]
    expected = NumpyColumns(columns, weights).compute_group_sums(*arguments)
    difference = Columns(columns, weights).compute_group_sums(*arguments) - expected
    assert (np.abs(difference.hi) <= EXACT_ERROR * np.abs(expected.hi).max(axis=0)).all()


@pytest.mark.parametrize(("row_count", "column_count"), SHAPES)
def test_samples_equal_the_oracle(row_count, column_count):
    columns, _ = generate_columns(row_count, column_count)
    assert_array_equal(Columns(columns).sample_rows(31), NumpyColumns(columns).sample_rows(31))


@pytest.mark.parametrize("degree", [1, 3, 5])
def test_piecewise_polynomials_equal_the_oracle(degree):
    splines, x = PiecewisePolynomial.from_knots(np.array([0, 0.2, 0.7, 1]), degree), np.linspace(-1, 2, 31)
    assert_array_equal(splines.evaluate_at(x), evaluate_piecewise(splines, x))


@pytest.mark.parametrize("shift_count", [1, 3, 5])
def test_shifted_gram_equals_the_gram_of_shifted_columns(shift_count):
    columns, rng = generate_columns(20, 4)
    shifts = np.append(0, 1e6 * rng.random(shift_count - 1))
    values = convert_to_fractions(DoubleDouble.stack(columns))
    values[:shift_count] += convert_to_fractions(DoubleDouble(shifts))[:, None]
    expected = values @ values.T
    actual = convert_to_fractions(shift_gram(Columns(columns).compute_exact_gram(), shifts))
    assert (abs(actual - expected) <= EXACT_ERROR * abs(expected)).all()


@pytest.mark.parametrize("column_count", [0, 1, 5, 37])
def test_inverse_cholesky_factor_equals_lapack(column_count):
    matrix = np.random.default_rng(column_count).normal(size=(100, column_count))
    gram, inverse = matrix.T @ matrix, np.zeros((column_count, column_count))
    assert library.invert_cholesky_factor(gram.copy(), inverse)
    assert_allclose(inverse, np.linalg.inv(np.linalg.cholesky(gram, upper=True)), atol=1e-15)
    assert not library.invert_cholesky_factor(
        np.ones((column_count + 2, column_count + 2)), np.zeros((column_count + 2, column_count + 2))
    )


def test_refinement_keeps_double_double_accuracy():
    rows = np.random.default_rng(0).random((19, 6))
    gram = Columns(list(rows.T)).compute_exact_gram()
    solution = solve_normal_equations(gram, np.linalg.norm(rows, axis=0))
    products = convert_to_fractions(gram)
    gradient = products[:-1, :-1] @ convert_to_fractions(solution.coefficients) - products[:-1, -1]
    assert (abs(gradient) <= 4 * EXACT_ERROR * products[:-1, -1]).all()


@pytest.mark.parametrize(
    ("index", "argument", "message"),
    [
        (0, (np.zeros(4),), "`column_list` must be a list"),
        (0, [np.zeros(4, "f2")], "`column_list` must be a list"),
        (0, [np.zeros(4, ">f8")], "`column_list` must be a list"),
        (0, [np.zeros((4, 1))], "`column_list` must be a list"),
        (0, [None], "`column_list` must be a list"),
        (1, 1.5, "`step` must be an int"),
        (2, np.zeros((1, 4), "i8"), "`output` must be a writable C-contiguous 2-dimensional float64 array"),
        (2, np.zeros(4), "`output` must be"),
        (2, np.zeros((1, 8))[:, ::2], "`output` must be"),
        (2, np.frombuffer(bytes(32)).reshape(1, 4), "`output` must be"),
    ],
)
def test_arguments_are_checked_against_the_signature(index, argument, message):
    column = np.zeros(4)
    arguments = [[column], 1, np.zeros((1, 4))]
    arguments[index] = argument
    reference_count = sys.getrefcount(column)
    with pytest.raises(TypeError, match=message):
        library.sample_rows(*arguments)
    assert sys.getrefcount(column) == reference_count


def test_argument_count_is_checked():
    with pytest.raises(TypeError, match=r"sample_rows\(\) takes 3 arguments"):
        library.sample_rows([])


def test_failed_allocation_raises_memory_error():
    with pytest.raises(MemoryError):
        library.factorize_keys([np.arange(1)], 57, np.empty(1, "i4"), np.empty(1, "i8"))


def test_instruction_set_can_be_lowered_but_not_raised(monkeypatch):
    lowest = targets.list_supported_instruction_sets()[-1]
    monkeypatch.setenv(targets.OVERRIDE_VARIABLE, lowest)
    assert targets.select_instruction_set() == lowest
    monkeypatch.setenv(targets.OVERRIDE_VARIABLE, "avx2" if lowest == "arm64" else "arm64")
    with pytest.raises(BetahatError, match=f"BETAHAT_INSTRUCTION_SET.*{lowest}"):
        targets.select_instruction_set()


def test_fits_import_no_compiler():
    script = """
import sys, numpy, betahat
x = numpy.random.default_rng(0).random((100_000, 2))
betahat.fit_arrays(x[:, 0], x[:, 1])
print(*{"numba", "llvmlite"} & set(sys.modules))
"""
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    assert subprocess.check_output([sys.executable, "-c", script], text=True, env=environment) == "\n"


def test_source_hash_follows_imports():
    sources = {"a": "from betahat._native.kernels.b import f", "b": "from betahat._native.kernels import c"}
    sources |= {"c": "", "d": ""}
    original_hash = build.hash_sources(sources, ["a"])
    assert build.hash_sources(sources | {"c": "changed"}, ["a"]) != original_hash
    assert build.hash_sources(sources | {"d": "changed"}, ["a"]) == original_hash


def test_checkout_builds_a_new_kernel_and_explains_a_failure(tmp_path):
    library.sample_rows  # noqa: B018 (builds this checkout, whose object files are reused below)
    package = shutil.copytree(targets.PACKAGE_DIRECTORY.parent, tmp_path / "src/betahat")
    object_directory = f"{targets.select_instruction_set()}-{sys.platform}"
    shutil.copytree(build.BUILD_DIRECTORY / object_directory, tmp_path / "build/native" / object_directory)

    def run_kernel(loop):
        (package / "_native/kernels/example.py").write_text(f"""
import math
from betahat._native.kernels.decorators import kernel
from betahat._native.signatures import OutputMatrix

@kernel
def fill_row(output: OutputMatrix, value: float, count: int) -> None:
    row = output[1]
    for i in {loop}:
        row[i] = math.log(value) + math.sqrt(value)
""")
        script = "import numpy; from betahat._native import library; library.fill_row(x := numpy.zeros((2, 2)), 1, 1)"
        command = [sys.executable, "-c", f"{script}; print(x.tolist())"]
        return subprocess.run(command, env=os.environ | {"PYTHONPATH": str(package.parent)}, capture_output=True)

    assert run_kernel("range(count)").stdout.strip() == b"[[0.0, 0.0], [1.0, 0.0]]"
    assert b"example.py has unresolved symbols" in run_kernel("range(0, 2, count)").stderr
