"""A truncated summary names the source of the full table in its caller's terms."""

import numpy as np

import betahat as bh
from betahat.cli.fit import format_summary


def test_omitted_terms_line_names_the_full_table():
    fit = bh.fit("y ~ C(g)", {"g": np.arange(410) // 2, "y": np.sin(np.arange(410))})
    assert "5 more terms; --json has them all." in format_summary(fit)
    assert "5 more terms; table() has them all." in str(fit)
