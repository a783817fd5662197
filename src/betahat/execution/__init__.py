"""Executors, which map a function over the chunks of a table and combine the results.

A distributed executor is a module with a `partitions.PartitionedSource`, registered in `sources.opening`.
"""
