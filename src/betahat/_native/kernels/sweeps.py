"""Sweeps of batches of cross-products, for the selection of terms."""

from betahat._native.kernels.decorators import kernel
from betahat._native.signatures import OutputTensor, OutputVector, Vector


@kernel
def sweep_leading_columns(
    training: OutputTensor, test: OutputTensor, min_pivots: Vector, has_test: int, ranks: OutputVector
) -> None:
    """Replace the later columns by their residuals on the first len(min_pivots), with coefficients from `training`.

    A column whose pivot does not exceed its entry of `min_pivots` is aliased. Every other adds 1 to `ranks`.
    """
    column_count = training.shape[1]
    for index in range(len(training)):
        for k in range(len(min_pivots)):
            pivot, start = training[index, k, k], k + 1
            if pivot <= min_pivots[k]:
                continue
            ranks[index] += 1
            source, test_source = training[index, k, start:], test[index, k, start:]
            for i in range(start, column_count):
                coefficient, target = training[index, k, i] / pivot, training[index, i, start:]
                for j in range(len(source)):
                    target[j] -= coefficient * source[j]
                if has_test:
                    product = (test[index, k, i] - coefficient * test[index, k, k]) / pivot
                    test_target = test[index, i, start:]
                    for j in range(len(source)):
                        test_target[j] -= coefficient * test_source[j] + product * source[j]
