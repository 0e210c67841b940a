"""`seeds: auto`: after each look, gives the next look's seeds to the engines whose verdict is not settled."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from seqbench.analysis.comparison import ExperimentResults, merge_results
from seqbench.formatting import escape_control_characters, format_list
from seqbench.planning.plan import Plan
from seqbench.store import files
from seqbench.store.reading import CorruptFileError, read_manifest, read_results
lazy from seqbench.analysis.verdicts import SignificanceTester, Verdict, VerdictResult

logger = logging.getLogger(__name__)


def restore_seed_counts(plan: Plan, directory: Path) -> Plan:
    """Return `plan` with the seed counts that the same comparison has already reached in `directory`, if any."""
    if plan.recipe.seeds != "auto" or not (directory / files.MANIFEST).is_file():
        return plan
    try:
        stored = read_manifest(directory)
    except CorruptFileError:
        return plan  # repeating the looks on the stored runs gives the same counts
    restored = replace(plan, seed_counts={(cell.task, cell.engine): len(cell.runs) for cell in stored.cells})
    exclude = {"tasks": {"__all__": {"baselines"}}}  # a dry run fits none
    manifest = restored.create_manifest(stored.command)
    is_same = manifest.model_dump_json(exclude=exclude) == stored.model_dump_json(exclude=exclude)
    return restored if is_same else plan


def plan_next_look(plan: Plan, directory: Path) -> Plan | None:
    """Return `plan` with more seeds for each unsettled verdict in `directory`, or None if there are none to add."""
    if plan.recipe.seeds != "auto":
        return None
    tester = SignificanceTester(merge_results([read_results(directory)]))
    seed_counts: dict[tuple[str, str], int] = {}
    for experiments, result in _evaluate_hypotheses(tester):
        if result.verdict is not Verdict.NOT_SETTLED or result.skip_reason or not result.look:
            continue
        next_look = next((count for count in plan.recipe.seed_counts if count > result.look), 0)
        for experiment in experiments:
            key = experiment.task.label, experiment.label
            if next_look > seed_counts.get(key, len(experiment.planned_seeds)):
                seed_counts[key] = next_look
    if not seed_counts:
        return None
    additions = format_list(f"{engine} on {task} to {count}" for (task, engine), count in seed_counts.items())
    logger.info("Adding seeds where a verdict is not settled: %s.", escape_control_characters(additions))
    return replace(plan, seed_counts={**plan.seed_counts, **seed_counts})


def _evaluate_hypotheses(tester: SignificanceTester) -> Iterator[tuple[list[ExperimentResults], VerdictResult]]:
    """Yield each claim's experiments and verdict. Without claims, test each task's best engine against the others."""
    comparison = tester.comparison
    for claim in comparison.claims:
        yield list(filter(None, tester.find_experiments(claim))), tester.evaluate_claim(claim)[0]
    if not comparison.claims:
        for ranking in map(comparison.rank_experiments, comparison.tasks):
            for other in ranking[1:]:
                yield [ranking[0], other], tester.compare_experiments(ranking[0], other)
