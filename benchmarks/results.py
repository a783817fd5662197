"""The result of running one tool on one job."""

from dataclasses import dataclass, field
from typing import Any, Literal

# Arrays by name. Two tools are compared on the names that both return.
type Answer = dict[str, Any]
# A baseline times a related workload for comparison. A reference computes the expected answer, and is not timed.
type Role = Literal["betahat", "peer", "baseline", "reference"]


@dataclass
class Measurement:
    """`status` is "absent" if the tool is not installed. `difference` is relative to the expected answer."""

    tool: str
    role: Role
    status: Literal["ok", "wrong", "failed", "absent"] = "ok"
    remark: str = ""
    seconds: float | None = None
    run_count: int = 0
    memory_mb: float | None = None
    output_mb: float | None = None
    answer: Answer = field(default_factory=dict)
    difference: float | None = None


class PeerNotInstalledError(Exception):
    """A peer's interpreter or package is not installed."""
