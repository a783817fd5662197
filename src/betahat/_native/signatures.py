"""The types that the parameters of a kernel can declare. Every call is checked against them."""

from typing import Annotated, Any, NamedTuple

# Parameter kinds.
INTEGER, FLOAT, ARRAY, ARRAY_LIST = range(4)
# Element types, by code. The kernels convert the first four to float64 as they read a column.
ELEMENT_TYPES = ("float64", "float32", "int64", "int32", "uint8", "bool")
COLUMN_TYPE_COUNT = 4

# A kernel receives each argument as this many 64-bit words: a value, or an address and up to three dimensions.
ARGUMENT_WORDS = 4
# Each array of a list is described by these words. PREFETCH_ADDRESS is for the kernel's own use.
ADDRESS, STRIDE, ELEMENT_TYPE, LENGTH, PREFETCH_ADDRESS, FIELD_COUNT = range(6)
# A kernel returns this value to raise MemoryError.
OUT_OF_MEMORY = -(2**62)


class ParameterType(NamedTuple):
    kind: int
    element_type: int = 0
    dimension_count: int = 0
    is_output: bool = False

    def describe(self) -> str:
        if self.kind == ARRAY:
            access = "writable " if self.is_output else ""
            return f"a {access}C-contiguous {self.dimension_count}-dimensional {ELEMENT_TYPES[self.element_type]} array"
        if self.kind == ARRAY_LIST:
            return f"a list of 1-dimensional arrays of {', '.join(ELEMENT_TYPES[:COLUMN_TYPE_COUNT])}"
        return "an int" if self.kind == INTEGER else "a float"


def declare_array(element_type: str, dimension_count: int, is_output: bool = False) -> ParameterType:
    return ParameterType(ARRAY, ELEMENT_TYPES.index(element_type), dimension_count, is_output)


Vector = Annotated[Any, declare_array("float64", 1)]
Matrix = Annotated[Any, declare_array("float64", 2)]
Tensor = Annotated[Any, declare_array("float64", 3)]
Int64Vector = Annotated[Any, declare_array("int64", 1)]
Int64Matrix = Annotated[Any, declare_array("int64", 2)]
Int32Vector = Annotated[Any, declare_array("int32", 1)]
ByteVector = Annotated[Any, declare_array("uint8", 1)]
BoolVector = Annotated[Any, declare_array("bool", 1)]
OutputVector = Annotated[Any, declare_array("float64", 1, is_output=True)]
OutputMatrix = Annotated[Any, declare_array("float64", 2, is_output=True)]
OutputTensor = Annotated[Any, declare_array("float64", 3, is_output=True)]
OutputInt64Vector = Annotated[Any, declare_array("int64", 1, is_output=True)]
OutputInt32Vector = Annotated[Any, declare_array("int32", 1, is_output=True)]
OutputBoolVector = Annotated[Any, declare_array("bool", 1, is_output=True)]
# A list of 1-dimensional arrays with any strides. The kernel sees an int64 matrix with FIELD_COUNT words for each.
ArrayList = Annotated[Any, ParameterType(ARRAY_LIST, dimension_count=1)]
