"""fixest's `i(period, treated, ref=-1)`: a slope for each level of a categorical except the reference level."""

from dataclasses import replace

from betahat.formula.syntax import Node


def split_indicator_call(call: Node) -> tuple[Node, ...]:
    """Return the variables of the term: `i(period, ref=...)`, followed by the slope's variable if there is one."""
    positional = [child for child in call.children if child.kind != "keyword"]
    references = [child for child in call.children if child.kind == "keyword"]
    if len(positional) > 1 and not positional[-1].list_columns():
        reference = positional.pop()
        references.append(replace(reference, kind="keyword", value="ref", children=(reference,)))
    if len(positional) not in (1, 2) or [child.value for child in references] not in ([], ["ref"]):
        raise call.build_error("i() takes a categorical, a number and one ref, as in i(period, treated, ref=-1).")
    # I() makes a boolean a number, and the slope keeps its own label.
    slopes = [replace(child, kind="call", value="I", children=(child,)) for child in positional[1:]]
    return replace(call, children=(positional[0], *references)), *slopes
