"""Check a job's answers against each other, then its targets, and build the record that is printed and saved."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from benchmarks.jobs import Job
from benchmarks.results import Answer, Measurement
from benchmarks.targets import find_fastest

type Record = dict[str, Any]
_REFERENCE_PRIORITY = ["reference", "peer", "betahat"]


def compute_difference(answer: Answer, reference: Answer) -> float:
    """Return the largest error relative to its array's largest entry, or infinity where they cannot be compared."""
    shared = answer.keys() & reference.keys()
    return max((_compute_relative_error(answer[name], reference[name]) for name in shared), default=math.inf)


def _compute_relative_error(values: Any, expected: Any) -> float:
    values, expected = np.asarray(values, float), np.asarray(expected, float)
    if values.shape != expected.shape or not (np.isfinite(values).all() and np.isfinite(expected).all()):
        return math.inf
    return float(np.abs(values - expected).max() / (np.abs(expected).max() or 1))


def _check_answers(job: Job, measurements: Sequence[Measurement]) -> str | None:
    """Mark the wrong answers. Compare with the reference tool, or else the first peer, and return its name."""
    answered = [
        candidate
        for candidate in measurements
        if candidate.status == "ok" and candidate.answer and candidate.role != "baseline"
    ]
    if len(answered) < 2:
        return None
    reference, *others = sorted(answered, key=lambda candidate: _REFERENCE_PRIORITY.index(candidate.role))
    for candidate in others:
        difference = compute_difference(job.normalize(candidate.answer), job.normalize(reference.answer))
        candidate.difference = difference if math.isfinite(difference) else None
        if difference > job.tolerance:
            candidate.status, candidate.remark = (
                "wrong",
                f"differs from {reference.tool}" if candidate.difference else "no usable answer",
            )
    return reference.tool


def evaluate_job(job: Job, measurements: Sequence[Measurement]) -> Record:
    reference = _check_answers(job, measurements)
    peer = find_fastest(measurements, "peer")

    def build_record(measurement: Measurement) -> Record:
        is_comparable = measurement.status == "ok" and measurement.role in ("betahat", "peer")
        targets = job.targets if is_comparable and measurement.role == "betahat" else []
        results = [target.evaluate(measurement, measurements) for target in targets]
        return {name: value for name, value in vars(measurement).items() if name != "answer"} | {
            "ratio": peer.seconds / measurement.seconds if peer and is_comparable else None,
            "targets": [asdict(result) | {"met": result.met} for result in results],
        }

    return {
        "job": job.name,
        "row_count": job.data.row_count,
        "checked_against": reference,
        "fastest_peer": peer and peer.tool,
        "tools": [
            build_record(candidate)
            for candidate in measurements
            if candidate.role != "reference" or candidate.status != "ok"
        ],
    }
