"""The Lightning module, the optimizer, budgets and precision."""
