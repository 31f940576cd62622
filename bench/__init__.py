"""Benchmarks: fastmle beside its peers, at equal accuracy."""
