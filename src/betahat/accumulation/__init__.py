"""Sums over rows that add up across chunks, and the passes that compute them."""
