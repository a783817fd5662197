"""Sum a numeric chunk that has missing values, without copying its complete rows."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from betahat.encoding.design import Design
from betahat.encoding.inputs import Inputs
from betahat.encoding.screening import DroppedRows
from betahat.linalg.gram import Gram
from betahat.linalg.types import Array


def can_mask_rows(design: Design) -> bool:
    """Return whether the summed columns are the table's own. A NaN that an expression computes is an error."""
    structure, options = design.structure, design.options
    has_plain_terms = structure.uses_raw_columns and not structure.factors
    return has_plain_terms and options.missing == "drop" and not options.weight_columns and options.subset is None


def sum_masked_rows(design: Design, inputs: Inputs, bitmaps: Mapping[str, Array]) -> tuple[Gram, DroppedRows] | None:
    """Skip the rows that have a NaN, or a 0 in a column's validity bitmap. Return None if that fails."""
    dense = design.encode_inputs(inputs).dense
    index_by_id = {id(column): index for index, column in enumerate(dense)}
    if any(id(values) not in index_by_id for values in inputs.values.values()):
        return None
    index_by_name = {name: index_by_id[id(values)] for name, values in inputs.values.items()}
    validity = np.full((len(dense), -(-inputs.row_count // 64)), -1, np.int64)
    for name, bitmap in bitmaps.items():
        validity[index_by_name[name]].view(np.uint8)[: len(bitmap)] = bitmap
    with np.errstate(all="ignore"):
        result = Gram.from_complete_rows(dense, validity)
    if result is None or not np.isfinite(result[0].products.hi).all():
        return None
    gram, missing_counts = result
    by_column = Counter({name: int(missing_counts[index]) for name, index in index_by_name.items()})
    return gram, DroppedRows(inputs.row_count - int(gram.products.hi[0, 0]), 0, +by_column)
