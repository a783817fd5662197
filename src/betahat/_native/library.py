"""Every kernel as an attribute, loaded on first use: `library.compute_exact_gram(...)`. Arguments are positional."""

from collections.abc import Callable

from betahat._native.loader import load_kernel


def __getattr__(name: str) -> Callable[..., int]:
    if name.startswith("_"):
        raise AttributeError(name)
    function = globals()[name] = load_kernel(name)
    return function
