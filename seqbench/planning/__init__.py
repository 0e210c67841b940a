"""Turns a recipe into validated experiments and jobs."""
