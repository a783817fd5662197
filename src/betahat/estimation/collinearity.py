"""Detection of nearly collinear columns."""

from collections import Counter

import numpy as np

from betahat._native import library
from betahat.estimation.estimate import Estimate


def find_collinear_columns(estimate: Estimate, min_inflation: float) -> dict[str, float]:
    """Return the variance inflation of each numeric main effect for which it exceeds `min_inflation`.

    Powers and interactions of one column are collinear by construction, so a column with several uses is left out.
    """
    layout, inflations = estimate.layout, np.empty(len(estimate.kept))
    whitener, gram = np.ascontiguousarray(estimate.whitener), np.ascontiguousarray(estimate.equations.gram.hi)
    if not library.compute_inflations(whitener, gram, layout.addends[0], min_inflation, inflations):
        return {}
    columns = {term: {name for v in term.variables for name in v.node.list_columns()} for term in layout.spans}
    use_counts = Counter(name for names in columns.values() for name in names)
    return {
        layout.names[span[0]]: float(inflations[span[0]])
        for term, span in layout.spans.items()
        if len(span) == len(term.variables) == len(term.numbers) == 1
        and inflations[span[0]] > min_inflation
        and all(use_counts[name] == 1 for name in columns[term])
    }
