"""A narrower or changed run costs no earlier report, recipe or tuned learning rate."""

import shutil
from pathlib import Path

import pytest

import seqbench
from seqbench.errors import InputError
from seqbench.store import files
from seqbench.store.reading import read_manifest


@pytest.fixture
def done(workspace, reference):
    shutil.copytree(reference.out, workspace.out)
    return workspace


def test_changed_run_of_the_resolved_recipe_keeps_the_earlier_report_and_recipe(done, capsys):
    done.run()  # the copy is elsewhere, so its recipe's relative paths may differ
    shutil.rmtree(done.out / "earlier", ignore_errors=True)
    (done.out / "recipe.1.yaml").unlink(missing_ok=True)
    before = {name: (done.out / name).read_bytes() for name in (files.RECIPE, "report.html", "results.csv")}
    capsys.readouterr()
    for _ in range(2):
        seqbench.run(done.out / files.RECIPE, out=done.out, seeds=1, steps=2, debug=True)
    kept_report, kept_recipe = done.out / "earlier/1/report.html", done.out / "recipe.1.yaml"
    assert capsys.readouterr().err.count(f"{kept_report} and {kept_recipe}") == 1
    assert [path.read_bytes() for path in (kept_recipe, kept_report, kept_report.with_name("results.csv"))] == list(
        before.values()
    )
    assert [path.name for path in (done.out / "earlier").iterdir()] == ["1"]
    assert seqbench.dry_run(kept_recipe, out=done.out).done.tolist() == [2]


def test_tuned_rate_outlives_other_runs_and_is_used_by_a_plain_rerun(workspace, capsys):
    plugin = Path(shutil.copy(workspace.recipe["plugins"][0], workspace.root))
    workspace.recipe |= {"seeds": 1, "budget": {"steps": 3, "batch_size": 8}, "plugins": [str(plugin)]}
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parent / "plugin")
        tuned_lr = workspace.run(tune=True).frame.lr[0]
        assert not workspace.run(steps=2).frame.tuned.any()
        capsys.readouterr()
        frame = workspace.run().frame
        assert frame.tuned.all() and frame.lr[0] == tuned_lr and "1 already done" in capsys.readouterr().err
        assert read_manifest(workspace.out).command == "seqbench run recipe.yaml"
        assert seqbench.dry_run(workspace.recipe, out=workspace.out).tuned.all()

        plugin.write_text(plugin.read_text(encoding="utf-8").replace("tanh", "sigmoid"), encoding="utf-8")
        assert not seqbench.dry_run(workspace.recipe, out=workspace.out).tuned.any()


def test_edited_recipe_is_not_overwritten(done):
    with (done.out / files.RECIPE).open("a", encoding="utf-8") as file:
        file.write("# my notes\n")
    with pytest.raises(InputError, match=r"cannot overwrite .*recipe\.yaml"):
        done.run()
    assert "my notes" in (done.out / files.RECIPE).read_text(encoding="utf-8")


@pytest.mark.parametrize("name", [files.LOG, files.LEDGER, "runs", "earlier"])
def test_link_that_leaves_the_results_directory_is_refused(done, name):
    outside = done.root / "outside"
    outside.mkdir()
    (outside / "file").write_text("mine", encoding="utf-8")
    link = (done.read_run().directory if name == files.LOG else done.out) / name
    (done.read_run().directory / files.RUN).unlink()  # so that the run is trained again
    if link.exists():
        link.rename(done.root / "moved")
    link.symlink_to(outside / "file" if name in (files.LOG, files.LEDGER) else outside)
    with pytest.raises(InputError, match="resolves outside"):
        done.run(seeds=1)
    assert [path.read_text(encoding="utf-8") for path in outside.iterdir()] == ["mine"]
