"""Benchmarks of seqbench against its peers. Not part of the package or of the test suite."""
