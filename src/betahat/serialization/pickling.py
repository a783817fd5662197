"""The pickled state of the classes that are rebuilt from the sums alone: the estimators and Guess."""

from typing import Any

from betahat.estimation.equations import NormalEquations
from betahat.serialization.arrays import pack_arrays
from betahat.serialization.decoding import decode_equations
from betahat.serialization.encoding import encode_statistics
from betahat.serialization.released_pickles import upgrade_state

type State = dict[str, Any]


def pack_state(attributes: State, equations: NormalEquations) -> State:
    """`attributes` must hold no internal class. Their names are part of the stored format."""
    return attributes | {"_record": pack_arrays(encode_statistics(equations.design, equations.sums))}


def unpack_state(state: State) -> tuple[State, NormalEquations | None]:
    """Invert `pack_state`. The equations are None if the state has no record, as that of an unfitted estimator."""
    attributes = dict(upgrade_state(state))
    record = attributes.pop("_record", None)
    return attributes, record and decode_equations(record, "This pickle")
