"""The combinations of absorbed columns that vanish, which decide the rank of D and which rows can be predicted.

Each connected component of two factors' graph gives one. Two factors have no others. Those of further factors or of
slopes are counted with probes: for a random z, the difference between z and a solution of Sx = Sz is a null vector.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from betahat import limits
from betahat.estimation.fixed_effects.level_system import LevelSystem
from betahat.linalg.sparse_system import TOLERANCE, SparseSystem
from betahat.linalg.types import Array
from betahat.linalg.vector_blocks import BLOCK_WIDTH

MAX_PROBES = 512
# Probes have entries near 1, so this separates their singular values from the solver's error.
_MIN_SINGULAR_VALUE = 3e-3


class ConnectedComponents(NamedTuple):
    """In each component, the levels of `term` add up to the same column as those of `partner`."""

    term: int
    partner: int
    labels: Array
    partner_labels: Array
    references: Array  # the first level of `term` in each component


def find_components(matrix: SparseSystem, terms: Sequence[int], orders: dict[int, Array]) -> list[ConnectedComponents]:
    """Pair each later term with the earlier one that gives the most components. `orders` may reorder its levels."""
    result = []
    for index, term in enumerate(terms[1:], 1):
        candidates = []
        for partner in terms[:index]:
            labels, partner_labels = matrix.label_components(term, partner)
            order = orders.get(term, np.arange(len(labels)))
            references = order[np.unique(labels[order], return_index=True)[1]]
            candidates.append(ConnectedComponents(term, partner, labels, partner_labels, references))
        result.append(max(candidates, key=lambda components: len(components.references)))
    return result


def subtract_references(
    matrix: SparseSystem, components: Sequence[ConnectedComponents], solution: Array, first_row: int = 0
) -> None:
    """Add null vectors to the columns of `solution`, which starts at `first_row`, to make it zero at the references."""
    tables = np.split(solution, (matrix.bounds[1:-1] - first_row).clip(0))
    for term, partner, labels, partner_labels, references in reversed(components):
        offsets = np.zeros((labels.max() + 1, solution.shape[1]))
        offsets[labels[references]] = tables[term][references]
        tables[term] -= offsets[labels]
        if len(tables[partner]):
            tables[partner] += offsets[partner_labels]


def compute_rank(system: LevelSystem) -> tuple[int, bool]:
    """Return the rank of D and True, or an upper bound and False if MAX_PROBES were too few."""
    matrix, count = system.matrix, system.matrix.eliminated_count
    components = find_components(matrix, [basis.first_term for basis in system.bases], {})
    rank = int(np.count_nonzero(matrix.diagonal.hi)) - sum(len(each.references) for each in components)
    if not components or len(matrix.bounds) == 3:
        return rank, True
    rng, scales, probes = np.random.default_rng(0), _compute_scales(system), list[Array]()
    weights = ((matrix.diagonal.hi > 0) / scales)[count:, None]

    def remove_known_vectors(vectors: Array) -> Array:
        vectors = vectors.copy()
        subtract_references(matrix, components, vectors, count)
        return vectors * weights

    # No step of the solver changes a probe's null part, so a rough solve can show that it has none.
    draws, tolerances = _draw_probes(matrix, scales, rng)
    rough_tolerance = _MIN_SINGULAR_VALUE / 8 / np.sqrt(matrix.reduced_count)
    draws = _project_probes(matrix, draws, tolerances * (rough_tolerance / TOLERANCE) ** 2)
    if np.linalg.norm(remove_known_vectors(draws), 2) <= _MIN_SINGULAR_VALUE:
        return rank, True
    while True:
        for _ in range(len(probes) or 1):
            if probes:
                draws, tolerances = _draw_probes(matrix, scales, rng)
            probes.append(remove_known_vectors(_project_probes(matrix, draws, tolerances)))
        nullity = int((np.linalg.svdvals(np.hstack(probes)) > _MIN_SINGULAR_VALUE).sum())
        is_exact = BLOCK_WIDTH * len(probes) - nullity >= max(2, nullity // 8)
        if is_exact or BLOCK_WIDTH * len(probes) >= MAX_PROBES:
            break
    if is_exact or matrix.reduced_count > limits.MAX_COLUMNS:
        return rank - nullity, is_exact
    return int(np.count_nonzero(matrix.diagonal.hi[:count])) + len(matrix.factorize_dense()[0]), True


def draw_null_vectors(system: LevelSystem) -> list[Array]:
    """Return each term's rows of BLOCK_WIDTH random null vectors. Their products with inestimable rows are near 1."""
    matrix, rng, scales = system.matrix, np.random.default_rng(0), _compute_scales(system)
    count = matrix.eliminated_count
    vectors = np.pad(_project_probes(matrix, *_draw_probes(matrix, scales, rng)), [(count, 0), (0, 0)])
    matrix.substitute_back(vectors)
    zero_columns = np.flatnonzero(matrix.diagonal.hi[:count] == 0)
    vectors[zero_columns] = rng.standard_normal((len(zero_columns), BLOCK_WIDTH)) * scales[zero_columns, None]
    return system.split_solution(vectors)


def _compute_scales(system: LevelSystem) -> Array:
    """Return the reciprocal of a typical value of each column of the orthogonal terms."""
    scales = []
    for basis in system.bases:
        weights = basis.squares[0].hi
        for squares in basis.squares:
            pooled_variance = squares.hi.sum() / weights.sum() or 1.0
            scales.append(np.where(squares.hi > 0, squares.hi / weights, pooled_variance) ** -0.5)
    return np.concatenate(scales)


def _draw_probes(matrix: SparseSystem, scales: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return random vectors of the reduced system, and the squared errors to which to solve for them."""
    count = matrix.eliminated_count
    probes = rng.standard_normal((matrix.reduced_count, BLOCK_WIDTH)) * scales[count:, None]
    return probes, TOLERANCE**2 * (matrix.diagonal.hi[count:] @ probes**2)


def _project_probes(matrix: SparseSystem, probes: Array, tolerances: Array) -> Array:
    return probes - matrix.solve_reduced(matrix.multiply_reduced(probes), tolerances)[0]
