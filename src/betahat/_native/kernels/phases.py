"""The sums from which `accumulation.row_order` builds its fingerprint."""

from betahat._native.kernels.decorators import kernel
from betahat._native.kernels.memory import as_float64_pointer, get_address
from betahat._native.kernels.simd import LANES, extract_lane, load, multiply_add, splat
from betahat._native.signatures import OutputMatrix, Vector


@kernel
def sum_phased_blocks(values: Vector, cosines: Vector, sines: Vector, output: OutputMatrix) -> None:
    """For each block of len(cosines) values, write its products with `cosines`, with `sines` and with itself."""
    value_pointer = as_float64_pointer(get_address(values))
    cosine_pointer, sine_pointer = as_float64_pointer(get_address(cosines)), as_float64_pointer(get_address(sines))
    for block in range(len(output)):
        start = block * len(cosines)
        count = min(len(cosines), len(values) - start)
        real = imaginary = squares = splat(0.0)
        for i in range(0, count - count % LANES, LANES):
            vector = load(value_pointer, start + i)
            real = multiply_add(vector, load(cosine_pointer, i), real)
            imaginary = multiply_add(vector, load(sine_pointer, i), imaginary)
            squares = multiply_add(vector, vector, squares)
        output[block, 0] = output[block, 1] = output[block, 2] = 0.0
        for lane in range(LANES):
            output[block, 0] += extract_lane(real, lane)
            output[block, 1] += extract_lane(imaginary, lane)
            output[block, 2] += extract_lane(squares, lane)
        for i in range(count - count % LANES, count):
            output[block, 0] += values[start + i] * cosines[i]
            output[block, 1] += values[start + i] * sines[i]
            output[block, 2] += values[start + i] * values[start + i]
