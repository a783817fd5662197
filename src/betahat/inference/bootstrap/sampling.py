"""The random part of a bootstrap."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from betahat.errors import BetahatError
from betahat.linalg.types import Array

# The temporary arrays of a batch stay in the cache, unless too few draws would share each read of the clusters' sums.
_BATCH_ELEMENTS, _MIN_BATCH_DRAWS = 1 << 14, 8


def check_draws(draws: int, seed: int) -> None:
    for name, value, minimum in (("draws", draws, 1), ("seed", seed, 0)):
        if isinstance(value, bool) or not isinstance(value, Integral) or value < minimum:
            raise BetahatError(f"{name} must be a whole number of {minimum} or more, not {value!r}.")


@dataclass(frozen=True)
class ClusterSigns:
    """A sign for each cluster in each draw: every combination if there are at most `max_count`, else random ones."""

    cluster_count: int
    max_count: int
    seed: int

    @property
    def is_enumerated(self) -> bool:
        return 2**self.cluster_count <= self.max_count

    @property
    def count(self) -> int:
        return 2**self.cluster_count if self.is_enumerated else self.max_count

    def iter_batches(self, elements_per_draw: int) -> Iterator[Array]:
        """Yield a row for each draw. The draws are the same on every call, for any batch size."""
        generator, batch_size = np.random.PCG64(self.seed), max(_BATCH_ELEMENTS // elements_per_draw, _MIN_BATCH_DRAWS)
        for start in range(0, self.count, batch_size):
            indices = np.arange(start, min(start + batch_size, self.count))[:, None]
            words = (
                indices if self.is_enumerated else generator.random_raw((len(indices), -(-self.cluster_count // 64)))
            )
            bits = np.unpackbits(words.view(np.uint8), axis=1, count=self.cluster_count, bitorder="little")
            yield (2 * bits.view(np.int8) - 1).astype(np.float64)
