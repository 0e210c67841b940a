"""`seeds: auto`."""

from dataclasses import dataclass, field

import pytest

import seqbench
from seqbench.errors import InputError
from seqbench.execution.scheduling import Scheduler
from seqbench.execution.seeds import plan_next_look
from seqbench.options import Claim
from seqbench.recipe import Recipe
from seqbench.recipe.schema import AUTO_LOOKS
from seqbench.report.method import build_method_section
from tests.fixtures.synthetic_results import read_comparison, write_results

LOW, MIDDLE, HIGH = [10, 11, 12], [60, 70, 65], [62, 72, 66]


@dataclass
class PlanStub:
    recipe = Recipe(name="stub", tasks=["spell"], engines=["old"], seeds="auto")
    seed_counts: dict = field(default_factory=dict)


@pytest.mark.parametrize(
    ("scores", "pairs", "expected"),
    [
        ({"a": LOW, "b": MIDDLE, "c": HIGH}, ["ba"], {}),
        ({"a": LOW, "b": MIDDLE, "c": HIGH}, ["ab"], {}),
        ({"a": LOW, "b": MIDDLE, "c": HIGH}, ["ba", "cb"], {"b": 6, "c": 6}),
        ({"a": LOW, "b": MIDDLE, "c": HIGH}, [], {"b": 6, "c": 6}),
        ({"b": MIDDLE * 2, "c": HIGH * 2}, ["cb"], {"b": 12, "c": 12}),
        ({"b": MIDDLE * 4, "c": HIGH}, ["cb"], {"c": 6}),
        ({"b": MIDDLE * 4, "c": HIGH * 4}, ["cb"], {}),
        ({"b": ["failed"] * 3, "c": HIGH}, ["cb"], {}),
    ],
)
def test_only_engines_of_unsettled_verdicts_get_more_seeds(tmp_path, scores, pairs, expected):
    claims = [Claim(text="A claim", task="spell", better=better, than=than) for better, than in pairs]
    plan = plan_next_look(PlanStub(), write_results(tmp_path, scores, claims=claims, looks=AUTO_LOOKS))
    assert ({engine: count for (_, engine), count in plan.seed_counts.items()} if plan else {}) == expected


def test_auto_seeds_resume_and_store_their_looks(workspace, monkeypatch):
    task = workspace.recipe["tasks"][0] | {"success_threshold": 101}  # no seed solves it, so nothing is settled
    workspace.recipe |= {
        "tasks": [task],
        "engines": [{"name": "faulty", "label": f"width-{width}", "width": width} for width in (4, 6, 8)],
        "claims": [{"text": "Width helps", "task": "sort", "better": "width-8", "than": "width-6"}],
        "budget": {"steps": 1, "batch_size": 8},
        "seeds": "auto",
    }
    monkeypatch.setattr("seqbench.planning.plan.AUTO_LOOKS", looks := {2: 0.1, 3: 0.2, 4: 0.4})
    monkeypatch.setattr("seqbench.recipe.schema.AUTO_LOOKS", looks)
    execute_jobs, trained_seeds = Scheduler.execute_jobs, []

    def interrupt_after_seven_runs(scheduler, jobs, **keywords):
        for job in jobs:
            execute_jobs(scheduler, [job])
            trained_seeds.append(job.spec.seed)
            if len(trained_seeds) == 7:
                raise KeyboardInterrupt

    monkeypatch.setattr(Scheduler, "execute_jobs", interrupt_after_seven_runs)
    with pytest.raises(KeyboardInterrupt):
        workspace.run()
    plan = seqbench.dry_run(workspace.recipe, out=workspace.out)
    assert (list(plan.seeds), list(plan.done)) == ([2, 3, 3], [2, 3, 2])
    workspace.run()
    workspace.run(seeds="auto")
    assert trained_seeds == [1, 1, 1, 2, 2, 2, 3, 3, 4, 4]
    assert not (workspace.out / "earlier").exists()
    comparison = read_comparison(workspace.out)
    assert [len(experiment.outcomes) for experiment in comparison.experiments.values()] == [2, 4, 4]
    assert "Looks at 2, 3 and 4 seeds were planned, with 10%, 20% and 40%" in repr(build_method_section(comparison))


@pytest.mark.parametrize("seeds", ["many", 0, True, 2.5])
def test_invalid_seeds_are_refused(workspace, seeds):
    with pytest.raises(InputError, match="positive integer, or auto"):
        workspace.run(seeds=seeds)
