"""Plugin discovery, listing and scaffolding."""
