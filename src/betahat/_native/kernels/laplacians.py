"""Approximate Cholesky factors of graph Laplacians (Kyng and Sachdeva 2016; Gao, Kyng and Spielman 2023).

Eliminating a node joins its neighbours in a clique, which is replaced by a random tree with the same expectation.
Nodes with one or two neighbours, and so paths and trees, are eliminated exactly.
"""

from typing import Any

from betahat._native.kernels.decorators import inline, kernel
from betahat._native.kernels.memory import as_int32_pointer, get_address
from betahat._native.kernels.sparse_systems import gather_entries, scatter_entries
from betahat._native.kernels.vector_blocks import broadcast, load_row, store_row
from betahat._native.signatures import (
    Int32Vector,
    Int64Vector,
    OutputInt32Vector,
    OutputInt64Vector,
    OutputMatrix,
    OutputVector,
    Vector,
)


@inline
def _sort_by_weight(edges: Any, count: int, weights: Any) -> None:
    """Shell sort of the first `count` half-edges."""
    gap = 1
    while 3 * gap + 1 < count:
        gap = 3 * gap + 1
    while gap:
        for i in range(gap, count):
            edge, j = edges[i], i
            while j >= gap and weights[edges[j - gap] >> 1] > weights[edge >> 1]:
                edges[j] = edges[j - gap]
                j -= gap
            edges[j] = edge
        gap //= 3


@inline
def _collect_edges(edge: int, links: Any, targets: Any, weights: Any, degrees: Any, marks: Any, edges: Any) -> int:
    """Write to `edges` a node's live half-edges, listed from `edge`, merging parallel ones. Return their count."""
    count = 0
    while edge >= 0:
        neighbor, weight = targets[edge], weights[edge >> 1]
        if weight > 0 and marks[neighbor] >= 0:
            weights[marks[neighbor] >> 1] += weight
            weights[edge >> 1] = 0
            degrees[neighbor] -= 1
        elif weight > 0:
            marks[neighbor], edges[count] = edge, edge
            count += 1
        edge = links[edge]
    return count


@inline
def _sample_later(cumulative: Any, index: int, count: int, seed: int) -> int:
    """Return an index above `index`, with a probability proportional to its weight."""
    uniform = seed * 0.6180339887498949 % 1.0  # the golden-ratio sequence is equidistributed
    threshold = cumulative[index] + (cumulative[count - 1] - cumulative[index]) * uniform
    low, high = index + 1, count - 1
    while low < high:
        middle = (low + high) >> 1
        if cumulative[middle] < threshold:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def factorize_laplacian(
    targets: OutputInt32Vector,
    weights: OutputVector,
    candidates: OutputInt32Vector,
    workspace: OutputInt64Vector,
    cumulative: OutputVector,
    order: OutputInt32Vector,
    pivots: OutputVector,
    starts: OutputInt64Vector,
    indices: OutputInt32Vector,
    fractions: OutputVector,
) -> int:
    """Write the elimination `order`, and each step's neighbours with their fractions of the pivot.

    Edge e joins targets[2e] and targets[2e + 1]. `candidates` lists the nodes in random order, and `workspace` has four
    elements for each node and two for each edge. The last node of each component keeps its value in `pivots`.
    Return the entry count, or -1 if `indices` is too small.
    """
    size = len(order)
    heads, degrees, marks = workspace[:size], workspace[size : 2 * size], workspace[2 * size : 3 * size]
    edges, links = workspace[3 * size : 4 * size], workspace[4 * size :]
    for node in range(size):
        heads[node], degrees[node], marks[node] = -1, 0, -1
    for edge in range(len(targets)):
        node = targets[edge ^ 1]
        links[edge], heads[node] = heads[node], edge
        degrees[node] += 1
    step, count, max_degree = 0, 0, 2
    while step < size:
        # Each sweep eliminates the nodes of low degree, which approximates the minimum-degree order.
        candidate_count, deferred_count = size - step, 0
        for candidate in range(candidate_count):
            node = candidates[candidate]
            if degrees[node] > max_degree:
                candidates[deferred_count] = node
                deferred_count += 1
                continue
            neighbor_count = _collect_edges(heads[node], links, targets, weights, degrees, marks, edges)
            if count + neighbor_count > len(indices):
                return -1
            _sort_by_weight(edges, neighbor_count, weights)
            order[step], starts[step], total = node, count, 0.0
            step += 1
            for i in range(neighbor_count):
                total += weights[edges[i] >> 1]
                marks[targets[edges[i]]], cumulative[i] = -1, total
            for i in range(neighbor_count):
                indices[count + i], fractions[count + i] = targets[edges[i]], weights[edges[i] >> 1] / total
            for i in range(neighbor_count - 1):
                # The edge to neighbour i is reused for its new edge to the sampled, heavier neighbour.
                edge, sampled = edges[i], indices[count + _sample_later(cumulative, i, neighbor_count, count + i)]
                weights[edge >> 1] *= (total - cumulative[i]) / total
                targets[edge ^ 1], links[edge], heads[sampled] = sampled, heads[sampled], edge
                degrees[sampled] += 1
            if neighbor_count:
                pivots[node], weights[edges[neighbor_count - 1] >> 1] = total, 0.0
                degrees[targets[edges[neighbor_count - 1]]] -= 1
            count += neighbor_count
        if 8 * deferred_count > 7 * candidate_count:
            max_degree += 1 + max_degree // 4
    starts[size] = count
    return count


@kernel
def solve_factored(
    order: Int32Vector, inverses: Vector, starts: Int64Vector, indices: Int32Vector, fractions: Vector, x: OutputMatrix
) -> None:
    """Overwrite the four columns of x with their solutions. `inverses` are the reciprocals of the pivots."""
    factor, address = (starts, as_int32_pointer(get_address(indices)), (get_address(fractions), 8)), get_address(x)
    for step in range(len(order)):
        scatter_entries(load_row(address, order[step]), factor, step, address)
    for step in range(len(order) - 1, -1, -1):
        scaled = load_row(address, order[step]) * broadcast((get_address(inverses), 8), order[step])
        store_row(address, order[step], gather_entries(scaled, factor, step, address))
