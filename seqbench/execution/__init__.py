"""Runs jobs, locally or on a cluster."""
