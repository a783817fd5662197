"""mgcv's `s(x, by=group)`, which stands for `group + s(x):group`."""

from dataclasses import replace

from betahat.formula.syntax import Node


def split_smooth_call(call: Node) -> tuple[Node, ...]:
    """Return the call without `by=`, followed by the value of `by=` if there is one."""
    groups = [child for child in call.children if child.kind == "keyword" and child.value == "by"]
    if not groups:
        return (call,)
    group = groups[0].children[0]
    if len(groups) > 1 or group.kind not in ("name", "call") or group.is_call_to("s", "i", "offset"):
        raise groups[-1].build_error("s() takes one column as by=, as in s(x, by=group).")
    children = tuple(child for child in call.children if child is not groups[0])
    text = f"s({', '.join(child.text[child.start : child.end] for child in children)})"
    return replace(call, children=children, text=text, start=0, end=len(text)), group
