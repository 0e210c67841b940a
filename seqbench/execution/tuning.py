"""The trials before the reported runs: the calibration of `budget.seconds`, and the search for hyperparameters.

The search is the same for every engine, and uses validation data only.
"""

import math
import random
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace

from seqbench.errors import InputError
from seqbench.execution.scheduling import Scheduler
from seqbench.planning.experiments import Experiment
from seqbench.planning.job import ExecutionOptions, Job
from seqbench.planning.plan import MIN_LR_TRIALS, Plan
from seqbench.recipe import TuningResult
from seqbench.recipe.overrides import format_yaml_value
from seqbench.store.records import RunRecord

TUNING_SEED = 0
"""No reported run uses it."""
MAX_EXPONENT = 5
"""The most doublings or halvings of the default learning rate."""
CALIBRATION_STEPS = 50

type Trials = dict[float, RunRecord]
"""One candidate's trials by exponent: a trial's learning rate is the default times 2 ** exponent."""
type Search = Generator[list[tuple[Experiment, float]], list[RunRecord], TuningResult | None]
"""Yields each round's candidates with their exponents, receives their records, and returns the result."""


def calibrate_steps(
    plan: Plan, get_records: Callable[[Sequence[Job]], Sequence[RunRecord | None]], options: ExecutionOptions
) -> Plan:
    """Return `plan` with the steps that fit `budget.seconds`, from a short trial of each experiment.

    The trial is stored like any other, so a later command gets the same steps. An experiment whose trial
    `get_records` does not return stays uncalibrated.
    """

    def create_job(experiment: Experiment) -> Job:
        training = experiment.training.model_copy(update={"validations": 1})
        trial = replace(experiment, steps=CALIBRATION_STEPS, training=training, callbacks=())
        job = plan.create_job(trial, TUNING_SEED, options, experiment.default_lr / 4)  # low, so that it cannot diverge
        return replace(job, description="calibrating", loggers=())

    def apply_calibration(experiment: Experiment) -> Experiment:
        record = records[create_job(experiment).path] if experiment.needs_calibration else None
        steps = _count_calibrated_steps(record) if record else experiment.steps
        return replace(experiment, steps=steps, candidates=tuple(map(apply_calibration, experiment.candidates)))

    pending = [item for each in plan.experiments for item in (each, *each.candidates) if item.needs_calibration]
    if not pending:
        return plan
    jobs = {job.path: job for job in map(create_job, pending)}
    records = dict(zip(jobs, get_records(list(jobs.values())), strict=True))
    return replace(plan, experiments=list(map(apply_calibration, plan.experiments)))


def tune_experiments(plan: Plan, scheduler: Scheduler, options: ExecutionOptions) -> Plan:
    """Return `plan` with a tuning result for each experiment that has neither a given nor a tuned learning rate."""
    experiments = list(plan.experiments)
    searches = {
        index: search_experiment(experiment, plan.trial_count)
        for index, experiment in enumerate(experiments)
        if not (experiment.given_lr or experiment.is_tuned)
    }
    rounds = {index: next(search) for index, search in searches.items()}
    while rounds:
        jobs = {index: [_create_trial(plan, *trial, options) for trial in trials] for index, trials in rounds.items()}
        scheduler.run_jobs(list({job.path: job for round_jobs in jobs.values() for job in round_jobs}.values()))
        for index, round_jobs in jobs.items():
            try:
                rounds[index] = searches[index].send([scheduler.records[job.path] for job in round_jobs])
            except StopIteration as stop:
                del rounds[index]
                experiments[index] = experiments[index].apply_tuning(stop.value) if stop.value else experiments[index]
    return replace(plan, experiments=experiments)


def search_experiment(experiment: Experiment, trial_count: int | None) -> Search:
    """Choose the best candidate at the default learning rate, and then search that candidate's learning rate.

    With a `trial_count`, the search takes exactly that many trials. A space that is too large is sampled at random.
    """
    trials: Trials = {}
    other_trial_count = 0
    if candidates := list(experiment.candidates):
        assert trial_count is not None
        candidates = random.Random(TUNING_SEED).sample(candidates, min(len(candidates), trial_count - MIN_LR_TRIALS))
        records = yield [(candidate, 0) for candidate in candidates]
        if any(map(_has_crashed, records)):
            return None
        experiment, trials[0] = max(zip(candidates, records, strict=True), key=lambda pair: _get_sort_key(pair[1]))
        other_trial_count = len(candidates) - 1

    remaining = None if trial_count is None else trial_count - other_trial_count
    while exponents := get_next_exponents(trials, None if remaining is None else remaining - len(trials)):
        trials.update(zip(exponents, (yield [(experiment, exponent) for exponent in exponents]), strict=True))
        if any(map(_has_crashed, trials.values())):  # a crash says nothing about a learning rate
            return None
    best = max(trials.values(), key=_get_sort_key)
    if not best.outcome:
        return None
    return TuningResult(
        task=experiment.task.info.label,
        engine=experiment.engine.info.label,
        lr=best.lr,
        options=experiment.engine.choice,
        setting=experiment.tuning_digest,
        scores={trials[exponent].lr: _get_score(trials[exponent]) for exponent in sorted(trials)},
    )


def get_next_exponents(trials: Trials, remaining_count: int | None) -> list[float]:
    """Return the exponents to try next, at most `remaining_count`. An empty list ends the search.

    The search tries -1, 0 and 1. It widens on the side of the best while that is on an edge, and on both sides while
    all trials are at chance. Trials that remain after that go to the untried rates nearest to the best.
    """
    exponents: list[float] = [exponent for exponent in (0, -1, 1) if exponent not in trials]
    if not exponents:
        best = max(trials, key=lambda exponent: _get_sort_key(trials[exponent]))
        if not trials[best].outcome:  # all diverged
            exponents = [min(trials) - 1]
        elif all(map(is_at_chance, trials.values())):
            exponents = [min(trials) - 1, max(trials) + 1]
        else:
            exponents = [edge + side for edge, side in ((min(trials), -1), (max(trials), 1)) if edge == best]
        exponents = [exponent for exponent in exponents if abs(exponent) <= MAX_EXPONENT]
        if not exponents and remaining_count:
            grid = [step / 2 for step in range(-2 * MAX_EXPONENT, 2 * MAX_EXPONENT + 1) if step / 2 not in trials]
            exponents = sorted(grid, key=lambda exponent: abs(exponent - best))[:2]
    return exponents[:remaining_count]


def is_at_chance(record: RunRecord) -> bool:
    """Return whether a trial diverged, or scores within noise of the weakest baseline on validation data."""
    task, metric, score = record.task, record.task.metrics[0], _get_score(record)
    if score is None:
        return True
    sign = 1 if metric.higher_is_better else -1
    if not (baselines := [sign * splits["validation"][metric.name] for splits in task.baselines.values()]):
        return False
    chance = min(baselines)
    if "%" in metric.title:  # two binomial standard errors
        fraction = min(max(abs(chance) / 100, 0.01), 0.99)
        return sign * score <= chance + 200 * math.sqrt(fraction * (1 - fraction) / task.sizes["validation"])
    return sign * score <= chance + 0.02 * abs(chance)


def _create_trial(plan: Plan, experiment: Experiment, exponent: float, options: ExecutionOptions) -> Job:
    lr = float(f"{experiment.default_lr * 2**exponent:.4g}")
    values = [f"{key}={format_yaml_value(value)}" for key, value in experiment.engine.choice.items()]
    description = " ".join(["trying", *values, f"lr {lr:g}"])
    return replace(plan.create_job(experiment, TUNING_SEED, options, lr), description=description)


def _count_calibrated_steps(record: RunRecord) -> int:
    if not record.outcome:
        raise InputError(f"the calibration of {record.engine.label} on {record.task.label} failed: {record.error}")
    seconds = record.task.protocol.budget.seconds or 0
    return max(1, round(seconds * record.outcome.steps / record.outcome.train_seconds))


def _has_crashed(record: RunRecord) -> bool:
    return not record.outcome and not record.diverged


def _get_sort_key(record: RunRecord) -> tuple[float, float]:
    if not record.outcome:
        return -math.inf, -math.inf
    return record.task.metrics[0].get_sort_key(_get_score(record) or 0, record.outcome.validation_loss)


def _get_score(record: RunRecord) -> float | None:
    return round(record.outcome.scores["validation"][record.task.metrics[0].name], 4) if record.outcome else None
