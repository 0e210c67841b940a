"""Train through Eole's own entry point, with a timer on each step."""

from typing import Any

from eole.bin.run.train import train
from eole.config.run import TrainConfig
from eole.trainer import Trainer
from job import StepTimer, job

model_config: dict[str, Any] = {
    "hidden_size": job.width,
    "layers": job.layers,
    "share_embeddings": True,
    "share_decoder_embeddings": True,
    "embeddings": {"word_vec_size": job.width},
}
if job.engine == "transformer":
    model_config |= {"architecture": "transformer", "heads": job.heads, "transformer_ff": 4 * job.width}
    model_config["embeddings"]["position_encoding_type"] = "SinusoidalInterleaved"
else:
    model_config |= {
        "architecture": "rnn",
        "input_feed": int(job.input_feeding),
        "encoder": {"encoder_type": "brnn", "rnn_type": "LSTM"},
        "decoder": {"decoder_type": "rnn", "rnn_type": "LSTM", "global_attention": "general"},
    }

config = TrainConfig(
    data={"corpus": {"path_src": f"{job.corpus}/train.source", "path_tgt": f"{job.corpus}/train.target"}},
    src_vocab=f"{job.corpus}/vocabulary",
    share_vocab=True,
    seed=1,
    report_every=10**6,
    model=model_config,
    training={
        "model_path": job.output_directory,
        "train_steps": job.steps,
        "save_checkpoint_steps": 0,
        "batch_type": "tokens",
        "batch_size": job.batch_tokens,
        "bucket_size": 29_000,
        "normalization": "tokens",
        "num_workers": 0,
        "compute_dtype": job.precision,
        "use_amp": job.amp,
        "optim": "adamw",
        "weight_decay": 0.01,
        "learning_rate": 0.003 * (job.steps / 10) ** 0.5,  # peaks at 0.003 after the warm-up
        "decay_method": "rsqrt",
        "warmup_steps": job.steps // 10,
        "param_init_method": "xavier_uniform",
        "max_grad_norm": 1,
        "dropout": [job.dropout],
        "attention_dropout": [0.0],
        "label_smoothing": 0.1,
        "log_attention_entropy": False,
    },
)

timer, original_train_step, parameter_count = StepTimer(), Trainer._train_step, 0


def run_timed_step(trainer: Trainer, batches: list[dict[str, Any]], *arguments: Any, **options: Any) -> None:
    global parameter_count
    original_train_step(trainer, batches, *arguments, **options)
    timer.record_step(int((batches[0]["tgt"][:, 1:] != trainer.train_loss.padding_idx).sum()))
    parameter_count = parameter_count or sum(weight.numel() for weight in trainer.model.parameters())


Trainer._train_step = run_timed_step
train(config)
timer.print_result(parameter_count)
