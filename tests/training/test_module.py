"""`Seq2SeqModule` and `TaskDataModule` in a user's own Trainer, and the code in docs/training.md."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import lightning.pytorch as pl
import pandas as pd
import pytest
import torch

import seqbench

PAGE = (Path(__file__).parents[2] / "docs/training.md").read_text(encoding="utf-8")
TASK = {"name": "reverse", "max_length": 6, "train_size": 200, "validation_size": 20, "test_size": 20}

DDP_SCRIPT = f"""
import sys
import lightning.pytorch as pl
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
import seqbench

engine = {{"name": "rnn_attention", "cell": "gru", "width": 8}}
module, data = seqbench.create_modules({TASK}, engine, budget={{"steps": 10}}, training={{"optimizer": "sgd"}})
callbacks = [ModelCheckpoint("best", monitor="validation_loss"), EarlyStopping("validation_loss")]
devices = int(sys.argv[1])
trainer = pl.Trainer(
    accelerator="cpu", devices=devices, strategy="ddp" if devices > 1 else "auto", max_epochs=-1,
    callbacks=callbacks, logger=CSVLogger("logs"), enable_progress_bar=False,
)
trainer.fit(module, datamodule=data)
torch.save(module.state_dict(), f"weights-{{devices}}-{{trainer.global_rank}}.pt")
"""

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


def write_example(name, directory):
    (code,) = re.findall(rf"```python\n(# {re.escape(name)}\n.*?)```", PAGE, re.DOTALL)
    (directory / name).write_text(code, encoding="utf-8")
    return directory / name


def fit_weights(**trainer_options):
    module, data = seqbench.create_modules(
        TASK, {"name": "transformer", "width": 8}, budget={"steps": 6}, training={"optimizer": "sgd"}
    )
    pl.Trainer(accelerator="cpu", max_epochs=-1, barebones=True, **trainer_options).fit(module, datamodule=data)
    return module.state_dict()


@pytest.mark.slow
def test_documented_script_trains_checkpoints_and_logs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = write_example("own_trainer.py", tmp_path)
    assert len(script.read_text(encoding="utf-8").splitlines()) <= 15
    trainer = runpy.run_path(str(script))["trainer"]
    metrics = pd.read_csv(next(tmp_path.rglob("metrics.csv")))
    assert trainer.global_step == 200 and len(list(tmp_path.rglob("*.ckpt"))) == 1
    assert metrics.train_loss.count() == 20 and metrics.validation_score.count() == 5
    assert metrics.validation_loss.dropna().is_monotonic_decreasing
    assert metrics.test_exact_match.count() == 1


@pytest.mark.slow
def test_ddp_on_two_processes_matches_one_process(tmp_path, monkeypatch):
    (tmp_path / "train.py").write_text(DDP_SCRIPT, encoding="utf-8")
    loopback = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    subprocess.run([sys.executable, "train.py", "2"], cwd=tmp_path, env=os.environ | loopback, check=True, timeout=600)
    assert len(list(tmp_path.glob("best/*.ckpt"))) == 1
    assert pd.read_csv(next(tmp_path.rglob("metrics.csv"))).validation_score.count() == 5

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["train.py", "1"])
    runpy.run_path("train.py")
    single, first_rank, second_rank = (torch.load(f"weights-{name}.pt") for name in ("1-0", "2-0", "2-1"))
    torch.testing.assert_close(first_rank, second_rank, rtol=0, atol=0)
    torch.testing.assert_close(first_rank, single, rtol=0, atol=1e-4)


def test_accumulation_does_not_change_the_weights():
    torch.testing.assert_close(fit_weights(accumulate_grad_batches=3), fit_weights(), rtol=0, atol=1e-4)


def test_trainer_clipping_replaces_the_default():
    clipped, default = fit_weights(gradient_clip_val=0.01), fit_weights()
    assert not torch.allclose(clipped["model.ends.target.weight"], default["model.ends.target.weight"], atol=1e-2)


def test_documented_optimizer_works_from_a_lone_file(tmp_path, monkeypatch):
    created, create = [], torch.optim.RMSprop
    monkeypatch.setattr(torch.optim, "RMSprop", lambda *args, **kw: created.append(create(*args, **kw)) or created[-1])
    recipe = {"tasks": [TASK], "engines": [{"name": "lstm", "width": 8}], "seeds": 1, "budget": {"steps": 30}}
    options = {"plugins": [write_example("rmsprop.py", tmp_path)], "out": tmp_path / "out", "debug": True}
    settings = {"training.optimizer.name": "rmsprop", "training.optimizer.alpha": 0.9}
    results = seqbench.run(recipe, set=settings, **options)
    curve = results.comparison.experiments["reverse", "lstm"].completed_runs[0].curve()
    assert created[0].defaults["alpha"] == 0.9 and curve[-1].train_loss < curve[0].train_loss


def test_create_modules_rejects_a_sweep():
    with pytest.raises(seqbench.InputError, match="one model"):
        seqbench.create_modules(TASK, {"name": "lstm", "sweep": {"layers": [1, 2]}})
