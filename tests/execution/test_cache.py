import shutil
from pathlib import Path

import pytest

import seqbench
from seqbench.errors import InputError
from seqbench.execution.pipeline import run_job, train_run, verify_code
from seqbench.planning.job import Failed
from seqbench.registry.loader import Registry
from seqbench.store import files
from seqbench.store.reading import read_manifest, read_run


@pytest.fixture
def trained(workspace, monkeypatch):
    """The record of each run that is really trained."""
    workspace.recipe["seeds"] = 1
    runs = []
    monkeypatch.setattr(
        "seqbench.execution.pipeline.train_run",
        lambda job, *rest: runs.append(job.spec) or train_run(job, *rest),
    )
    return runs


def test_only_missing_runs_are_trained(workspace, trained, capsys):
    workspace.run()
    workspace.run(seeds=2)
    assert [run.seed for run in trained] == [1, 2]
    assert seqbench.dry_run(workspace.recipe, out=workspace.out, seeds=3).done.tolist() == [2]
    changes = {"budget.steps": 5, "faulty.lr": 0.1, "faulty.fault": "nan", "sort.seed": 1, "training.clip": 2}
    for (key, value), part in zip(
        changes.items(), ["budget", "learning rate", "engine's options", "data", "settings"], strict=True
    ):
        capsys.readouterr()
        workspace.run(set={key: value})
        output = capsys.readouterr().err
        assert "1 to do again" in output and f"the {part}" in output
    trained.clear()
    workspace.run(seeds=2)
    assert not trained


def test_run_is_reused_under_new_label(workspace, trained):
    workspace.run()
    before = workspace.get_deterministic_outputs()
    results = workspace.run(set={"faulty.label": "Renamed"})
    assert len(trained) == 1 and workspace.get_deterministic_outputs("Renamed") == before
    assert "Renamed" in results.table() and "faulty" not in results.table()


def test_manifest_labels_override_run_labels(workspace, trained):
    label = "faulty width=8"
    workspace.run(set={"faulty.label": label})
    workspace.run(set={"faulty.width": (8,)})  # a sweep, which gives the same label to the same run
    assert len(trained) == 1 and workspace.read_run(label).record.engine.swept == {"width": 8}


def test_plugin_edit_retrains_and_invalidates_old_plan(workspace, trained, capsys):
    plugin = Path(shutil.copy(workspace.recipe["plugins"][0], workspace.root))
    workspace.recipe["plugins"] = [str(plugin)]
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parent / "plugin")
        workspace.run()
        files.write_atomically(plugin, plugin.read_text(encoding="utf-8").replace("tanh", "sigmoid"))
        workspace.run()
    assert len(trained) == 2 and "the engine's code changed" in capsys.readouterr().err
    engine_class = Registry([plugin]).engines["faulty"]
    with pytest.raises(RuntimeError, match="engine's code in this worker"):
        verify_code(trained[0], engine_class, engine_class.Config(), Registry().optimizers["adamw"])


def test_tuning_widens_uses_no_test_data_and_is_cached(workspace, trained):
    workspace.run(tune=True)
    search = read_manifest(workspace.out).cells[0].search
    trials = [read_run(path.parent).record for path in workspace.out.glob("trials/*/*/*/run.json")]
    best = max(trials, key=lambda run: (run.outcome.scores["validation"]["exact_match"], -run.outcome.validation_loss))
    assert len(search) == len(trials) > 3 and workspace.read_run().record.lr == best.lr
    assert min(search) < best.lr < max(search) or best.lr == 0.01 * 2**5
    assert all(list(run.outcome.scores) == ["validation"] for run in trials)
    trained.clear()
    workspace.run(tune=True)
    resolved = shutil.copy(workspace.out / files.RECIPE, workspace.out / "copy.yaml")
    assert "untuned" not in seqbench.run(resolved, out=workspace.out, debug=True).table() and not trained


def test_diverged_trial_is_cached(workspace, trained):
    workspace.recipe["engines"] = [{"name": "faulty", "width": 8, "fault": "nan"}]
    workspace.inject_fault("nan-0-3")
    workspace.run(tune=True)
    assert read_manifest(workspace.out).cells[0].search[0.01] is None
    trained.clear()
    (workspace.out / files.RECIPE).unlink()  # with its tuned rates, so that the search is repeated
    workspace.run(tune=True)
    assert not trained


def test_crashed_trial_leaves_engine_untuned(workspace, trained, monkeypatch):
    def crash(job, *rest):
        if job.spec.lr == 0.02:
            return Failed("OSError: the mirror diverged")
        return run_job(job, *rest)

    with monkeypatch.context() as patch:
        patch.setattr("seqbench.execution.local.run_job", crash)
        assert "untuned" in workspace.run(tune=True).table()
    assert not read_manifest(workspace.out).cells[0].search
    assert "untuned" not in workspace.run(tune=True).table()
    assert None not in read_manifest(workspace.out).cells[0].search.values()


BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)
MERGES = "m0: &m0 {a: 1}\n" + "".join(f"m{n}: &m{n} {{<<: [{', '.join([f'*m{n - 1}'] * 9)}]}}\n" for n in range(1, 12))
SMALL = "tasks: [{name: sort, train_size: 50}]\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SMALL + "engines: [lstm]\nseeds: 1000000000000", "the limit is 10,000"),
        (
            SMALL + f"engines: [{{name: lstm, sweep: { {key: list(range(99)) for key in 'abcdef'} }}}]",
            "more than 10,000",
        ),
        (SMALL + "engines: [lstm]\nbudget: {parameters: 1000000000000}", "this machine's memory"),
        (SMALL + "engines: [{name: transformer, width: 1000000}]", "this machine's memory"),
        ("#" * 1_000_001, "recipe size limit"),
        (BOMB, "aliases"),
        (MERGES, "aliases|unknown key"),
        ("a: &a [*a]", "aliases|unknown key"),
        ("[" * 5000, "20 levels deep"),
    ],
    ids=["seeds", "sweep", "budget", "width", "bytes", "aliases", "merges", "cycle", "depth"],
)
def test_recipe_over_limit_is_rejected_without_writing(workspace, text, message):
    files.write_atomically(workspace.root / "large.yaml", text)
    with pytest.raises(InputError, match=message):
        seqbench.run(workspace.root / "large.yaml", out=workspace.out, debug=True)
    assert not workspace.out.exists()


@pytest.mark.parametrize(
    "options",
    [{"jobs": 0}, {"time_limit": float("nan")}, {"logger": "tensorbored"}, {"scheduler": "127.0.0.1:1", "jobs": 2}],
)
def test_invalid_option_raises(workspace, options):
    with pytest.raises(InputError, match=next(iter(options))):
        workspace.run(debug=False, **options)
