"""The report's summary: the ranking on each task, the counts of verdicts, and warnings."""

from collections import Counter, defaultdict

from seqbench.analysis.comparison import (
    Comparison,
    ExperimentResults,
    deduplicate_texts,
    find_best_baseline,
    get_metric_sign,
)
from seqbench.analysis.success import count_solved_seeds
from seqbench.analysis.verdicts import SignificanceTester, Verdict
from seqbench.formatting import (
    format_count,
    format_list,
    format_mean_std,
    format_named_score,
    format_score,
)
from seqbench.report.blocks import (
    Paragraph,
)
from seqbench.store.records import TaskInfo

MAX_SUMMARY_TASKS = 6
BUDGET_TOLERANCE = 0.1
RANKING_SENTENCES = {
    Verdict.SUPPORTED: "{best} is significantly better than {others}.",
    Verdict.CONTRADICTED: "By its verdict, {best} is significantly worse than {others}.",
    Verdict.NOT_SETTLED: "The lead of {best} over {others} is not settled by these seeds and test examples.",
    None: "There is no verdict on {others}.",
}
"""By the verdict on a task's best engine against others. None stands for pairs that could not be tested."""


def describe_setup(comparison: Comparison) -> str:
    """Describe the engine, task and seed counts of `comparison`, and its parameter budget if all runs meet one."""
    text = f"{format_count(len(comparison.engines), 'engine')} on {format_count(len(comparison.tasks), 'task')}"
    experiments = comparison.experiments.values()
    seed_counts = {len(experiment.planned_seeds) for experiment in experiments if experiment.planned_seeds}
    if len(seed_counts) == 1:
        text += f", each trained with {format_count(seed_counts.pop(), 'random seed')}"
    elif seed_counts:
        text += f", each trained with {min(seed_counts):,} to {max(seed_counts):,} random seeds"
    from_scratch = [
        experiment for experiment in experiments if experiment.outcomes and not experiment.engine.pretraining
    ]
    budgets = {task.protocol.budget.parameters for task in comparison.tasks}
    if from_scratch and len(budgets) == 1 and not any(map(_is_off_budget, from_scratch)):
        text += f", at about {budgets.pop():,} parameters"
        if any(engine.pretraining for engine in comparison.engines):
            text += " when trained from scratch"
    return f"{text}. Scores are on the test split."


def build_summary(tester: SignificanceTester) -> list[Paragraph]:
    """Return the summary's list items: each task's ranking, the counts of verdicts on claims, and warnings."""
    comparison = tester.comparison
    items = [
        Paragraph(_describe_ranking(tester, task), f"On {task.label},") for task in comparison.tasks[:MAX_SUMMARY_TASKS]
    ]
    if omitted_tasks := comparison.tasks[MAX_SUMMARY_TASKS:]:
        items.append(Paragraph(f"The Evidence section has {format_count(len(omitted_tasks), 'more task')}."))
    if comparison.claims:
        counts = Counter(tester.evaluate_claim(claim)[0].verdict for claim in comparison.claims)
        text = format_list(f"{counts[verdict]} {verdict}" for verdict in Verdict if counts[verdict])
        items.append(Paragraph(f"{text}.", "The recipe's claims:"))
    return items + _build_warnings(comparison)


def _describe_ranking(tester: SignificanceTester, task: TaskInfo) -> str:
    ranking = tester.comparison.rank_experiments(task)
    if not ranking:
        return "no run has a score."
    best, *others = ranking
    score, baseline_text = format_named_score(best.mean_score, best.metric), _describe_baseline(task, ranking)
    if count := count_solved_seeds(best):
        score += f" ({count} seeds solved)"
    if not others:
        return f"{best.label} reaches {score}.{baseline_text}"

    tied = [other for other in others if other.mean_score == best.mean_score]
    results = {other: tester.compare_experiments(best, other) for other in others if other not in tied}
    if tied:
        text = f"{format_list(experiment.label for experiment in [best, *tied])} tie, with {score}."
    else:
        text = f"{best.label} ranks first, with {score}."
    if results:
        text += f" Then {'comes' if len(results) == 1 else 'come'} {format_list(map(_format_with_score, results))}."
    for verdict, template in RANKING_SENTENCES.items():
        labels = [
            other.label
            for other, result in results.items()
            if verdict is (None if result.skip_reason else result.verdict)
        ]
        if labels:
            text += " " + template.format(best=best.label, others=format_list(labels))
    if results and task.success_threshold is not None:
        text += " These verdicts compare solved seeds, not mean scores."
    worse = [other for other, result in results.items() if result.verdict is Verdict.SUPPORTED]
    if newer_labels := [other.label for other in worse if other.engine.year > best.engine.year]:
        text += f" An older engine beats {format_list(newer_labels)} here."
    return text + baseline_text


def _describe_baseline(task: TaskInfo, ranking: list[ExperimentResults]) -> str:
    """Return a sentence, with a leading space, on the engines that do not beat the best baseline; "" if all do."""
    if not (baseline := find_best_baseline(task)):
        return ""
    (label, score), best = baseline, ranking[0]
    name, sign = f"the {label} baseline ({format_score(score, best.metric)})", get_metric_sign(best.metric)
    not_better = [experiment for experiment in ranking if sign * (experiment.mean_score - score) <= 0]
    if best in not_better:
        return (
            f" No engine beats {name}." if score == best.mean_score else f" No engine beats {name}: the baseline wins."
        )
    if not_better:
        verb = "does" if len(not_better) == 1 else "do"
        return f" But {format_list(experiment.label for experiment in not_better)} {verb} not beat {name}."
    return ""


def _format_with_score(experiment: ExperimentResults) -> str:
    solved = f", {count} solved" if (count := count_solved_seeds(experiment)) else ""
    return f"{experiment.label} ({format_mean_std(experiment.get_scores(), experiment.metric)}{solved})"


def _build_warnings(comparison: Comparison) -> list[Paragraph]:
    planned = [experiment for experiment in comparison.experiments.values() if experiment.planned_seeds]
    scored = [experiment for experiment in planned if experiment.outcomes]
    warnings = []

    def add_warning(prefix: str, labels: list[str], template: str) -> None:
        if labels:
            warnings.append(Paragraph(template.format(format_list(deduplicate_texts(labels))), prefix))

    failed = [
        f"{experiment.label} on {experiment.task.label}" for experiment in planned for _ in experiment.failed_runs
    ]
    add_warning(f"{format_count(len(failed), 'run')} failed:", failed, "{}. Means are over the completed seeds.")
    if unfinished_count := sum(experiment.unfinished_count for experiment in planned):
        text = f"{format_count(unfinished_count, 'run')} unfinished. Run the recipe again to resume."
        warnings.append(Paragraph(text, "Incomplete:"))
    if len(comparison.engines) > 1 and all(len(experiment.planned_seeds) == 1 for experiment in planned):
        text = "any difference could be noise. For verdicts, set the seeds option to 3 or more."
        warnings.append(Paragraph(text, "One seed:"))
    labels_by_differences = defaultdict(list)
    for task in comparison.tasks:
        labels_by_differences[comparison.describe_training_differences(task)].append(task.label)
    for differences, labels in labels_by_differences.items():
        if differences:
            warnings.append(Paragraph(f"{differences}.", f"Training differs on {format_list(labels)}:"))
    untuned = [experiment.label for experiment in planned if not experiment.lr_search]
    add_warning("Untuned:", untuned, "no learning rate was searched for {}; the tune option could change the ranking.")
    sizes = {experiment.label: experiment.record.parameters for experiment in scored if experiment.engine.pretraining}
    pretrained = [f"{label} ({size:,} parameters)" for label, size in sizes.items()]
    template = "{} trained on other data first, outside the budget. All seeds share that one pretraining run."
    add_warning("Pretrained:", pretrained, template)
    off_budget = [each.label for each in scored if _is_off_budget(each) and not each.engine.pretraining]
    template = f"the parameter count of {{}} is more than {BUDGET_TOLERANCE:.0%} from the budget."
    add_warning("Off budget:", off_budget, template)
    leaking = [engine.label for engine in comparison.engines if engine.allow_leak]
    add_warning("Target leakage:", leaking, "{} may see future target tokens in training, which is not comparable.")
    generated = [task.family for task in comparison.tasks if task.generated]
    add_warning("Synthetic tasks", generated, "({}) were chosen as illustrations. They say little about real data.")
    return warnings


def _is_off_budget(experiment: ExperimentResults) -> bool:
    return abs(experiment.record.parameters / experiment.task.protocol.budget.parameters - 1) > BUDGET_TOLERANCE
