"""A job is a dataset, the tools that are timed on it, and betahat's targets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from benchmarks.data import Dataset
from benchmarks.results import Answer, Role
from benchmarks.targets import PerformanceTarget


def read_nothing(result: Any) -> Answer:
    return {}


@dataclass(frozen=True)
class Workload:
    """Only `run` is timed. `read` converts its result to an answer, and `measure_output` to a size in MB."""

    run: Callable[[], Any]
    read: Callable[[Any], Answer] = read_nothing
    measure_output: Callable[[Any], float] | None = None


@dataclass(frozen=True)
class Tool:
    """`set_up` is not timed. It imports the library and converts the dataset to the tool's fastest input type."""

    name: str
    role: Role
    set_up: Callable[[Dataset], Workload]
    warms_up: bool = True

    def rename(self, name: str) -> Tool:
        return replace(self, name=name)

    def as_baseline(self, name: str) -> Tool:
        return replace(self, name=name, role="baseline")

    def map_dataset(self, transform: Callable[[Dataset], Dataset]) -> Tool:
        """Return a tool that runs on transform(dataset)."""
        return replace(self, set_up=lambda data: self.set_up(transform(data)))


@dataclass(frozen=True)
class Job:
    """One comparison.

    tolerance: the maximum relative difference between answers, after `normalize` has made equivalent answers equal.
    slow_peers: peers that are several times slower than the fastest. They run last, and `--skip slow` omits them.
    is_default: whether the job runs when the command has no patterns.
    """

    name: str
    data: Dataset
    tools: Sequence[Tool]
    targets: Sequence[PerformanceTarget]
    tolerance: float = 1e-6
    normalize: Callable[[Answer], Answer] = dict
    slow_peers: Sequence[Tool] = ()
    is_default: bool = True
