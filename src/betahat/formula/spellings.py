"""Calls as R, patsy and fixest spell them, mapped to the closed list of functions. Labels keep the user's text."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from betahat.formula.syntax import Node

_NUMPY_FUNCTIONS = ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos", "asinh", "mean")
_NUMPY_SYNONYMS = {"arcsinh": "asinh", "absolute": "abs", "where": "ifelse", "minimum": "pmin", "maximum": "pmax"}
_SYNONYMS = {
    "factor": "C",
    "as.factor": "C",
    "ln": "log",
    "splines::bs": "bs",
    "splines::ns": "ns",
    **{
        f"{module}.{name}": function
        for module in ("np", "numpy")
        for name, function in ({name: name for name in _NUMPY_FUNCTIONS} | _NUMPY_SYNONYMS).items()
    },
}
_KEYWORD_SYNONYMS = {"Boundary.knots": "boundary"}
# Their values are constants, so T and F cannot be columns.
_BOOLEAN_KEYWORDS = ("raw", "quantile")
_CONTRASTS = {"Treatment": "treatment", "contr.treatment": "treatment", "Sum": "sum", "contr.sum": "sum"}


def normalize_call(call: Node) -> Node:
    """Return the canonical form of `call`, whose arguments are already canonical."""
    node = replace(
        call, value=_SYNONYMS.get(call.value, call.value), children=tuple(map(_normalize_keyword, call.children))
    )
    if node.value == "Q":
        if len(node.children) != 1 or not is_text_literal(node.children[0]):
            raise node.build_error('Q() takes a column name in quotes, as in Q("sale price").')
        return replace(node, kind="name", value=node.children[0].value, children=())
    if node.value == "log" and len(node.children) == 2 and call.value in ("log", "ln"):
        return _normalize_logarithm(node)
    if node.value == "relevel":
        return _normalize_relevel(node)
    if call.value == "C" and node.children:
        options = (option for child in node.children[1:] for option in _normalize_contrast(child))
        return _merge_categorical_calls(replace(node, children=(node.children[0], *options)))
    return node


def is_text_literal(node: Node) -> bool:
    return node.kind == "literal" and isinstance(node.value, str)


def is_constant_name(name: str, roots: Iterable[Node], column_names: Collection[str]) -> bool:
    """`pi`, and `T` or `F` where R would use a logical value, are constants unless a column has exactly that name."""
    if name not in ("pi", "T", "F") or name in column_names:
        return False
    parents = (node for root in roots for node in root.iter_nodes() if Node("name", name) in node.children)
    is_logical = [
        (node.kind == "binary" and node.value in ("==", "!=")) or node.is_call_to("ifelse") for node in parents
    ]
    return name == "pi" or (bool(is_logical) and all(is_logical))


def _normalize_keyword(node: Node) -> Node:
    if node.kind != "keyword":
        return node
    value = node.children[0]
    if node.value in _BOOLEAN_KEYWORDS and value.kind == "name" and value.value in ("T", "F"):
        value = replace(value, kind="literal", value=value.value == "T")
    return replace(node, value=_KEYWORD_SYNONYMS.get(node.value, node.value), children=(value,))


def _get_argument(node: Node, *keywords: str) -> Node:
    """Return the value of an argument that is positional or has one of these keywords."""
    return node.children[0] if node.kind == "keyword" and node.value in keywords else node


def _build_keyword(name: str, value: Node) -> Node:
    return replace(value, kind="keyword", value=name, children=(value,))


def _normalize_logarithm(node: Node) -> Node:
    argument, base = node.children[0], _get_argument(node.children[1], "base")
    if base.kind == "literal" and base.value in (2, 10):
        return replace(node, value=f"log{base.value:g}", children=(argument,))
    logarithms = tuple(replace(node, children=(operand,)) for operand in (argument, base))
    return replace(node, value="I", children=(replace(node, kind="binary", value="/", children=logarithms),))


def _normalize_relevel(node: Node) -> Node:
    if len(node.children) != 2:
        raise node.build_error('relevel() takes a column and its baseline, as in relevel(x, "b").')
    baseline = _get_argument(node.children[1], "ref")
    if not is_text_literal(baseline):
        # R reads a number as the index of a level, where a user may mean its value.
        raise baseline.build_error("relevel() takes the name of the baseline level.", "Put it in quotes.")
    return _merge_categorical_calls(
        replace(node, value="C", children=(node.children[0], _build_keyword("ref", baseline)))
    )


def _normalize_contrast(option: Node) -> list[Node]:
    """Turn patsy's `Treatment("b")` or `Sum`, or R's `contr.sum`, into keyword arguments."""
    node = _get_argument(option, "contrast", "contr")
    if node.kind not in ("name", "call") or node.value not in _CONTRASTS:
        return [option]
    baselines = [_build_keyword("ref", _get_argument(child, "reference", "omit")) for child in node.children]
    contrast = replace(node, kind="literal", value=_CONTRASTS[node.value], children=())
    return [*baselines, _build_keyword("contrast", contrast)]


def _merge_categorical_calls(node: Node) -> Node:
    """Turn `C(factor(x), ...)` into `C(x, ...)`."""
    inner, *options = node.children
    return replace(node, children=(*inner.children, *options)) if inner.is_call_to("C") else node
