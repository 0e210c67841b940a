"""The Python API for user data: inspect, compare, train, predict and explain."""
