"""The wild cluster bootstrap and the pairs bootstrap. Every draw is solved from the clusters' sums."""
