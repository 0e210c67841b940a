"""Metrics applied to predictions, baselines, probes and profiling."""
