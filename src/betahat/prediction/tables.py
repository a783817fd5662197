"""Predictions as an array, a Polars frame of intervals, or a lazy Dask or Spark frame."""

from functools import partial
from typing import Any

lazy from polars import DataFrame

from betahat.errors import issue_warning
from betahat.execution.scan import Scan
from betahat.linalg.types import Array
from betahat.prediction.new_rows import check_input_types, predict_rows
from betahat.prediction.predictor import Predictor
from betahat.sources.source import Source

_INTERVAL_COLUMNS = ("fit", "lower", "upper")


def predict_table(predictor: Predictor, scan: Scan) -> Any:
    if scan.source.maps_lazily:
        return _predict_lazily(predictor, scan.source)
    values = _predict_values(predictor, scan)
    return values[0] if predictor.interval is None else DataFrame(dict(zip(_INTERVAL_COLUMNS, values, strict=True)))


def _predict_values(predictor: Predictor, scan: Scan, prefix: str = "") -> Array:
    values, messages = predict_rows(predictor, scan)
    for message in messages:
        issue_warning(prefix + message)
    return values


def _predict_lazily(predictor: Predictor, source: Source) -> Any:
    """Return the predictions or intervals of a distributed frame, as a lazy result of its library."""
    predictor = predictor.bind_source(source)
    check_input_types(predictor.result.estimate.design, predictor.columns, source)
    names = [source.resolve_name(name) for name in predictor.columns]
    output_names = ("prediction",) if predictor.interval is None else _INTERVAL_COLUMNS
    return source.map_partitions(partial(_predict_partition, predictor), names, output_names)


def _predict_partition(predictor: Predictor, partition: Source, label: str) -> Array:
    return _predict_values(predictor, Scan(partition, threads=1, progress=False), f"In {label}: ")
