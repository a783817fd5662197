"""Array algorithms: double-double arithmetic, sums of products, and the solver."""
