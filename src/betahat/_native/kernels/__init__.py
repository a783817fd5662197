"""The source of the compiled loops. Only the compiler imports these modules; callers use `_native.library`.

A kernel is a function with the `@kernel` decorator, in any module here, whose parameters are annotated with `int`,
`float` or a type from `_native.signatures`. It returns an int or None, writes other results into output arrays, and
runs without the GIL. Indices are not checked. It cannot create arrays, assign to slices or raise exceptions.

    @kernel
    def scale_vector(values: Vector, factor: float, output: OutputVector) -> None:
        for i in range(len(values)):
            output[i] = factor * values[i]
"""
