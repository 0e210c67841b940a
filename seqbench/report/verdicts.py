"""The report's verdicts: on the recipe's claims, and on the pairs of engines of each task."""

import math
from itertools import combinations

from seqbench.analysis.statistics import Interval
from seqbench.analysis.verdicts import TRAINING_SPEED, SignificanceTester, Verdict, describe_differences, list_caveats
from seqbench.formatting import format_count, format_score, format_signed_score
from seqbench.report.blocks import BulletList, Paragraph, Row, Section, Table
from seqbench.store.files import slugify_label
from seqbench.store.records import MetricInfo, TaskInfo

MAX_ENGINES_FOR_ALL_PAIRS = 7
PAIR_VERDICTS = {Verdict.SUPPORTED: "better", Verdict.CONTRADICTED: "worse", Verdict.NOT_SETTLED: "not settled"}


def build_claims_section(tester: SignificanceTester) -> list[Section]:
    """Show the verdict on each claim of the recipe. The list is empty if there are no claims."""
    items = []
    for claim in tester.comparison.claims:
        result, notes = tester.evaluate_claim(claim)
        text = f"{claim.text.rstrip('. ')}."
        if (metric := result.metric) and not math.isnan(result.difference):
            if claim.than_task:
                text += f" {claim.better} on {claim.task} minus {claim.than} on {claim.than_task} is "
            else:
                text += f" On {claim.task}, {claim.better} minus {claim.than} is "
            text += format_signed_score(result.difference, metric)
            if metric is TRAINING_SPEED:
                text += " training tokens per second"
            if result.interval:
                text += f" (confidence interval {format_interval(result.interval, metric)})"
            if not metric.higher_is_better:
                text += "; lower is better"
            text += f"; the claim's non-inferiority margin is {claim.margin:g}." if claim.margin else "."
        items.append(Paragraph(" ".join([text, *notes]), f"{result.verdict.capitalize()}."))
    return [Section("Claims", [BulletList(items)])] if items else []


def build_differences_section(tester: SignificanceTester, task: TaskInfo) -> Section:
    """Show the verdict on each pair of engines on `task`, and the options in which the two differ."""
    ranking, metric, rows, items = tester.comparison.rank_experiments(task), task.metrics[0], [], []
    if len(ranking) <= MAX_ENGINES_FOR_ALL_PAIRS:
        pairs = list(combinations(ranking, 2))
    else:
        pairs = [(ranking[0], other) for other in ranking[1:]]
    for first, second in pairs:
        result = tester.compare_experiments(first, second)
        notes = [f"No verdict: {result.skip_reason}."] if result.skip_reason else list(result.notes)
        cells = [
            first.label,
            second.label,
            format_signed_score(result.difference, metric),
            format_interval(result.interval, metric) if result.interval else "",
            PAIR_VERDICTS[result.verdict],
            " ".join(notes + [f"{caveat}." for caveat in list_caveats(first, second)]),
        ]
        rows.append(Row(cells))
        differences = describe_differences(first, second) or "Their options are equal."
        items.append(Paragraph(differences, f"{first.label} against {second.label}."))
    pair_count = format_count(tester.pair_counts[task.label], "pair")
    title = f"Differences on {task.label}, Bonferroni-corrected for {pair_count}"
    columns = ["Engine", "Against", "Difference", "Confidence interval", "Verdict", "Notes"]
    table = Table(title, columns, "llrrll", rows, f"differences-{slugify_label(task.label)}").drop_empty_columns()
    return Section("Differences between engines", [table, BulletList(items)], is_collapsed=True)


def format_interval(interval: Interval, metric: MetricInfo) -> str:
    return f"{format_score(interval.low, metric)} to {format_score(interval.high, metric)}"
