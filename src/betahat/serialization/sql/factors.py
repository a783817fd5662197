"""Each categorical as the index of its level. Under imputation, an unseen level has the index after the last."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from betahat.encoding.absorbed import CrossedVariable, split_crossed_level
from betahat.encoding.coding import LevelCoding
from betahat.encoding.preprocessing import MISSING_LEVEL, POOLED_LEVEL
from betahat.encoding.transforms.bins import Bins
from betahat.encoding.variables import Variable
from betahat.serialization.sql.columns import Labels
from betahat.serialization.sql.expressions import Translator
from betahat.serialization.sql.query import Query
from betahat.serialization.sql.syntax import Operand, Sql, build_sum, fill_template, multiply
from betahat.sources.categorical import format_level_names, parse_number


def encode_factor(translator: Translator, variable: Variable, coding: LevelCoding) -> Sql:
    """Return a column that is NULL where the row has no usable level."""
    query, unseen = translator.query, len(coding) if translator.design.imputes else None
    if isinstance(variable.basis, Bins):
        (interval,) = replace(translator, as_decimals=variable.basis.edges is not None).translate_basis(variable.node)
        codes = {index: code for index, code in enumerate(coding.positions.tolist()) if code >= 0}
        return _map_keys(query, interval, codes, unseen)
    names = format_level_names(coding.levels)
    if not isinstance(variable, CrossedVariable):
        return _encode_names(translator, variable, names, unseen)
    key, level_keys = None, [0] * len(names)
    for component, parts in zip(variable.components, zip(*map(split_crossed_level, names), strict=True), strict=True):
        indices = {name: index for index, name in enumerate(dict.fromkeys(parts))}
        code, stride = _encode_names(translator, component, list(indices), len(indices)), len(indices) + 1
        if key is not None and max(level_keys) * stride > 2**50:
            # Renumber the combinations so far, before their keys exceed the integers of a double.
            renumbered = {level_key: index for index, level_key in enumerate(dict.fromkeys(level_keys))}
            key, level_keys = _map_keys(query, key, renumbered, -1), [renumbered[each] for each in level_keys]
        key = code if key is None else build_sum([multiply(key, stride), code])
        level_keys = [level_key * stride + indices[part] for level_key, part in zip(level_keys, parts, strict=True)]
    assert key is not None
    return _map_keys(query, key, {level_key: code for code, level_key in enumerate(level_keys)}, unseen)


def _encode_names(translator: Translator, variable: Variable, names: Sequence[str], unseen: int | None) -> Sql:
    preprocessing, column = translator.preprocessing, variable.column
    if column in translator.design.types:
        labels = translator.reader.read_labels(str(column), names)
    else:
        labels = Labels(replace(translator, as_decimals=True).translate_operand(variable.arguments[0]), parse_number)
    codes = {name: code for code, name in enumerate(names)}
    default = unseen
    if (frequent_names := preprocessing.frequent_levels.get(variable.label)) is not None:
        default = codes.get(POOLED_LEVEL, unseen)
        if unseen is not None:
            codes = dict.fromkeys(frequent_names, unseen) | codes
    missing = codes.get(MISSING_LEVEL, default) if column in preprocessing.categoricals else None
    keyed_codes = {key: code for name, code in codes.items() if (key := labels.parse_name(name)) is not None}
    return _map_keys(translator.query, labels.key, keyed_codes, default, missing)


def _map_keys[Key: Operand](
    query: Query, key: Sql, codes: Mapping[Key, int], default: int | None, missing: int | None = None
) -> Sql:
    """Return the code of each key, `default` for any other key, and `missing` for NULL."""
    (code,) = query.look_up(key, list(codes), np.array(list(codes.values())).reshape(-1, 1))
    if default is not None:
        template = "CASE WHEN key IS NULL THEN missing ELSE COALESCE(code, other) END"
        missing_code = math.nan if missing is None else missing
        code = fill_template(template, key=query.store_value(key), code=code, other=default, missing=missing_code)
    return query.store_value(code)
