"""The conformance kit: checks that an engine or a task satisfies its contract, with evidence for each failure."""

from seqbench.testing.api import check, parametrize_with_checks
from seqbench.testing.results import CheckReport, CheckResult

__all__ = ["CheckReport", "CheckResult", "check", "parametrize_with_checks"]
