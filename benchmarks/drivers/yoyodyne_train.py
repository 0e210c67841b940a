"""Train with Yoyodyne's models, data module and trainer, without logging, checkpoints or a progress bar."""

from functools import partial
from typing import Any

import lightning
import torch
from job import StepTimer, job
from yoyodyne import data, models, special, trainers
from yoyodyne.models import modules

timer = StepTimer()


class TimerCallback(lightning.Callback):
    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        timer.record_step(int((batch.target.tensor != special.PAD_IDX).sum()))


def main() -> None:
    lightning.seed_everything(1)
    datamodule = data.DataModule(
        model_dir=job.output_directory,
        train=f"{job.corpus}/train.tsv",
        source_sep=" ",
        target_sep=" ",
        batch_size=job.batch_size,
    )
    encoder_options = {"embedding_size": job.width, "layers": job.layers, "dropout": job.dropout}
    model_options = {
        "embedding_size": job.width,
        "decoder_layers": job.layers,
        "decoder_dropout": job.dropout,
        "label_smoothing": 0.1,
        "vocab_size": datamodule.vocab_size,
        "target_vocab_size": datamodule.target_vocab_size,
        "optimizer": partial(torch.optim.AdamW, lr=1e-3, fused=job.precision == "32"),
    }
    if job.engine == "transformer":
        source_encoder = modules.TransformerEncoder(
            hidden_size=4 * job.width, attention_heads=job.heads, **encoder_options
        )
        model = models.TransformerModel(
            source_encoder=source_encoder,
            decoder_hidden_size=4 * job.width,
            decoder_attention_heads=job.heads,
            **model_options,
        )
    else:
        source_encoder = modules.LSTMEncoder(hidden_size=job.width // 2, bidirectional=True, **encoder_options)
        model = models.SoftAttentionLSTMModel(
            source_encoder=source_encoder, decoder_hidden_size=job.width, **model_options
        )
    trainers.Trainer(
        accelerator="cpu",
        max_steps=job.steps,
        precision=job.precision,
        gradient_clip_val=1,
        limit_val_batches=0,
        callbacks=[TimerCallback()],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    ).fit(model, datamodule=datamodule)
    timer.print_result(sum(weight.numel() for weight in model.parameters()))


if __name__ == "__main__":  # the data loader spawns a process, which imports this module
    main()
