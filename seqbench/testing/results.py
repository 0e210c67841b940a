"""Check definitions, their results, and the loop that runs them."""

import textwrap
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from seqbench.registry.loader import format_plugin_error
from seqbench.task import Shape


class CheckFailure(Exception):
    """Fails a check. The message is the evidence."""


class CheckSkipped(Exception):
    """Skips a check that does not apply to the plugin. The message is the reason."""


@dataclass(frozen=True)
class Check:
    name: str
    function: Callable[[Any], None]
    """Takes the harness, and raises to fail or skip the check."""
    failure_message: str
    usual_cause: str
    depends_on: tuple[str, ...] = ()
    """Checks whose failure would also fail this one, which would then report the wrong cause."""
    shapes: frozenset[Shape] = frozenset(Shape)
    preflight_category: Literal["leak", "score", "bf16"] | None = None
    """The category of a preflight check. `allow_leak` waives "leak", and only bf16 runs need "bf16"."""


@dataclass(frozen=True)
class CheckResult:
    check: Check
    shape: Shape | None
    status: Literal["passed", "failed", "skipped"]
    evidence: str = ""
    error: Exception | None = field(default=None, compare=False, repr=False)
    """The exception that the plugin raised, if any."""

    def __str__(self) -> str:
        shape_suffix = f" ({self.shape})" if self.shape else ""
        paragraphs = {"Evidence": self.evidence, "Usual cause": self.check.usual_cause}
        return f"{self.check.name}{shape_suffix}: {self.check.failure_message}\n" + "\n".join(
            textwrap.fill(f"{title}: {text}", 110, initial_indent="  ", subsequent_indent="    ")
            for title, text in paragraphs.items()
        )


@dataclass(frozen=True)
class CheckReport:
    """The results of all checks for one plugin. Its `repr` is a table, followed by each failure."""

    name: str
    results: list[CheckResult]

    @property
    def failures(self) -> list[CheckResult]:
        """The first failed result of each check."""
        first_failures: dict[str, CheckResult] = {}
        for result in self.results:
            if result.status == "failed":
                first_failures.setdefault(result.check.name, result)
        return list(first_failures.values())

    @property
    def passed(self) -> bool:
        return not self.failures

    def __repr__(self) -> str:
        names = dict.fromkeys(result.check.name for result in self.results)
        lines = []
        for name in names:
            results = [result for result in self.results if result.check.name == name]
            status = min((result.status for result in results), key=("failed", "passed", "skipped").index)
            shapes = ", ".join(result.shape for result in results if result.shape and result.status == status)
            detail = results[0].evidence if status == "skipped" else shapes
            lines.append(f"{status.upper() if status == 'failed' else status:8}{name:{max(map(len, names))}}  {detail}")
        summary = "every check passed" if self.passed else f"{len(self.failures)} of {len(names)} checks failed"
        table = "\n".join(line.rstrip() for line in lines)
        return "\n\n".join([table, *map(str, self.failures), f"{self.name}: {summary}."])


def run_checks(checks: Iterable[Check], harness: Any, shape: Shape | None = None) -> Iterator[CheckResult]:
    """Run `checks` on `harness` in order, skipping each that depends, even transitively, on a failed check."""
    root_failures: dict[str, str] = {}  # a failed or blocked check -> the failed check that is responsible
    for check in checks:
        if root_failure := next((root_failures[name] for name in check.depends_on if name in root_failures), None):
            root_failures[check.name] = root_failure
            yield CheckResult(check, shape, "skipped", f"until {root_failure} passes")
            continue
        result = _run_check(check, harness, shape)
        if result.status == "failed":
            root_failures[check.name] = check.name
        yield result


def _run_check(check: Check, harness: Any, shape: Shape | None) -> CheckResult:
    try:
        check.function(harness)
    except CheckSkipped as reason:
        return CheckResult(check, shape, "skipped", str(reason))
    except Exception as error:
        plugin_error = None if isinstance(error, CheckFailure) else error
        message = format_plugin_error(plugin_error) if plugin_error else str(error)
        return CheckResult(check, shape, "failed", " ".join([*getattr(error, "__notes__", ()), message]), plugin_error)
    return CheckResult(check, shape, "passed")
