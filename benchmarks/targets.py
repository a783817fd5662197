"""betahat's performance targets. Speeds are ratios within one run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from benchmarks.results import Measurement


@dataclass(frozen=True)
class TargetResult:
    """`margin` is 1 at the target and larger beyond it, or None where there was nothing to measure against."""

    target: str
    measured: float | None
    margin: float | None

    @property
    def met(self) -> bool | None:
        return None if self.margin is None else self.margin >= 1


class PerformanceTarget(Protocol):
    def evaluate(self, subject: Measurement, measurements: Sequence[Measurement]) -> TargetResult: ...


def find_fastest(measurements: Sequence[Measurement], role: str, name: str = "") -> Measurement | None:
    """Return the fastest tool with status "ok" in `role`, restricted to `name` if it is given."""
    candidates = [
        candidate
        for candidate in measurements
        if candidate.role == role and candidate.status == "ok" and name in ("", candidate.tool)
    ]
    return min(candidates, key=lambda candidate: candidate.seconds, default=None)


def _check_upper_limit(description: str, measured: float | None, limit: float) -> TargetResult:
    return TargetResult(description, measured, None if measured is None else limit / max(measured, 1e-9))


@dataclass(frozen=True)
class MinSpeedup:
    """At least `ratio` times as fast as `peer_name`, or as the fastest peer by default."""

    ratio: float
    peer_name: str = ""

    def evaluate(self, subject: Measurement, measurements: Sequence[Measurement]) -> TargetResult:
        peer = find_fastest(measurements, "peer", self.peer_name)
        ratio = peer and peer.seconds / subject.seconds
        return TargetResult(f"≥ {self.ratio:g}× {self.peer_name or 'fastest'}", ratio, ratio and ratio / self.ratio)


class DefaultSpeedup:
    """As fast as the fastest peer, and twice as fast where betahat takes over 50 ms."""

    def evaluate(self, subject: Measurement, measurements: Sequence[Measurement]) -> TargetResult:
        return MinSpeedup(2 if subject.seconds > 0.05 else 1).evaluate(subject, measurements)


@dataclass(frozen=True)
class MaxTimeRatio:
    """At most `ratio` times the time of `baseline_name`."""

    ratio: float
    baseline_name: str

    def evaluate(self, subject: Measurement, measurements: Sequence[Measurement]) -> TargetResult:
        baseline = find_fastest(measurements, "baseline", self.baseline_name)
        return _check_upper_limit(
            f"≤ {self.ratio:g}× {self.baseline_name}", baseline and subject.seconds / baseline.seconds, self.ratio
        )


@dataclass(frozen=True)
class MaxMemoryRatio:
    """At most `ratio` times the peak memory of the fastest peer."""

    ratio: float

    def evaluate(self, subject: Measurement, measurements: Sequence[Measurement]) -> TargetResult:
        peer = find_fastest(measurements, "peer")
        ratio = (
            subject.memory_mb / peer.memory_mb if peer and peer.memory_mb and subject.memory_mb is not None else None
        )
        return _check_upper_limit(f"≤ {self.ratio:g}× fastest's memory", ratio, self.ratio)


@dataclass(frozen=True)
class UpperLimit:
    """A limit on a field of the measurement."""

    limit: float
    unit: str
    field: str

    def evaluate(self, subject: Measurement, measurements: Sequence[Measurement]) -> TargetResult:
        return _check_upper_limit(f"≤ {self.limit:g} {self.unit}", getattr(subject, self.field), self.limit)


def limit_memory(megabytes: float) -> UpperLimit:
    return UpperLimit(megabytes, "MB", "memory_mb")


def limit_time(limit: float) -> UpperLimit:
    return UpperLimit(limit, "s", "seconds")


def limit_output(megabytes: float) -> UpperLimit:
    return UpperLimit(megabytes, "MB of output", "output_mb")
