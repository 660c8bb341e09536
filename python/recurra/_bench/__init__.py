"""Measuring Recurra beside its peers, for `recurra bench` and the benchmark suite."""
