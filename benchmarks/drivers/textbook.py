"""Train seqbench's architectures written with `torch.nn`, in a conventional tutorial training loop.

The untuned loop uses shuffled batches, fp32, and logits at every position. `job.tuned` adds the usual optimisations:
length bucketing, logits for non-padding tokens only, and fused AdamW.
"""

import random
from itertools import cycle, islice

import torch
import torch.nn.functional as F
from job import StepTimer, job, read_corpus_lines
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

PAD_ID, EOS_ID = 0, 1
type Pair = tuple[Tensor, Tensor]


def pad_batch(sequences: list[Tensor]) -> Tensor:
    return pad_sequence(sequences, batch_first=True, padding_value=PAD_ID).to(job.device)


def shift_right(target: Tensor) -> Tensor:
    return F.pad(target[..., :-1], (1, 0), value=EOS_ID)


class Model(nn.Module):
    """One embedding table, tied across the source, the target and the output head."""

    def __init__(self, vocabulary_size: int) -> None:
        super().__init__()
        self.embedding, self.dropout = nn.Embedding(vocabulary_size, job.width), nn.Dropout(job.dropout)
        self.norm = nn.LayerNorm(job.width)
        nn.init.normal_(self.embedding.weight, std=job.width**-0.5)
        angles = torch.arange(512)[:, None] * 1e-4 ** (torch.arange(0, job.width, 2) / job.width)
        self.positions = nn.Buffer(torch.cat([angles.sin(), angles.cos()], 1))

    def embed_tokens(self, ids: Tensor, add_positions: bool) -> Tensor:
        x = self.embedding(ids) * job.width**0.5
        return self.dropout(x + self.positions[: ids.shape[1]] if add_positions else x)

    def compute_loss(self, batch: list[Pair]) -> Tensor:
        features, labels = self(batch)
        features, labels = features.flatten(0, 1), labels.flatten()
        if job.tuned:
            features, labels = features[labels != PAD_ID], labels[labels != PAD_ID]
        logits = F.linear(self.norm(features), self.embedding.weight)
        return F.cross_entropy(logits, labels, ignore_index=PAD_ID, label_smoothing=0.1)


class RecurrentModel(Model):
    def __init__(self, vocabulary_size: int) -> None:
        super().__init__(vocabulary_size)
        layer_class = {"rnn": nn.RNN, "gru": nn.GRU}[job.engine]
        self.encoder = layer_class(job.width, job.width, batch_first=True)
        self.decoder = layer_class(2 * job.width, job.width, batch_first=True)
        self.bridge = nn.Linear(job.width, job.width)

    def forward(self, batch: list[Pair]) -> Pair:
        source, target = (pad_batch(list(side)) for side in zip(*batch, strict=True))
        features, _ = self.encoder(self.embed_tokens(source, add_positions=False))
        summary = features[torch.arange(len(source)), (source != PAD_ID).sum(1) - 1]
        inputs = self.embed_tokens(shift_right(target), add_positions=False)
        inputs = torch.cat([inputs, summary[:, None].expand_as(inputs)], -1)
        return self.dropout(self.decoder(inputs, self.bridge(summary).tanh()[None])[0]), target


def create_layers(layer_class: type[nn.Module]) -> nn.ModuleList:
    options = {"dropout": job.dropout, "batch_first": True, "norm_first": True}
    layers = nn.ModuleList(layer_class(job.width, job.heads, 4 * job.width, **options) for _ in range(job.layers))
    for layer in layers:  # match seqbench: dropout applies only to each sublayer's output
        layer.dropout = nn.Identity()
        for module in layer.children():
            if isinstance(module, nn.MultiheadAttention):
                module.dropout = 0.0
    return layers


def create_causal_mask(x: Tensor) -> Tensor:
    return nn.Transformer.generate_square_subsequent_mask(x.shape[1], device=x.device)


class DecoderOnlyModel(Model):
    def __init__(self, vocabulary_size: int) -> None:
        super().__init__(vocabulary_size)
        self.layers = create_layers(nn.TransformerEncoderLayer)

    def forward(self, batch: list[Pair]) -> Pair:
        x = self.embed_tokens(
            pad_batch([torch.cat([source, target[:-1]]) for source, target in batch]), add_positions=True
        )
        for layer in self.layers:
            x = layer(x, create_causal_mask(x), is_causal=True)
        return x, pad_batch([F.pad(target, (len(source) - 1, 0), value=PAD_ID) for source, target in batch])


class TransformerModel(Model):
    def __init__(self, vocabulary_size: int) -> None:
        super().__init__(vocabulary_size)
        self.encoder, self.decoder = (
            create_layers(nn.TransformerEncoderLayer),
            create_layers(nn.TransformerDecoderLayer),
        )
        self.encoder_norm = nn.LayerNorm(job.width)

    def forward(self, batch: list[Pair]) -> Pair:
        source, target = (pad_batch(list(side)) for side in zip(*batch, strict=True))
        memory, x = (
            self.embed_tokens(source, add_positions=True),
            self.embed_tokens(shift_right(target), add_positions=True),
        )
        for layer in self.encoder:
            memory = layer(memory, src_key_padding_mask=source == PAD_ID)
        memory = self.encoder_norm(memory)
        for layer in self.decoder:
            x = layer(x, memory, create_causal_mask(x), memory_key_padding_mask=source == PAD_ID, tgt_is_causal=True)
        return x, target


random.seed(1)
torch.manual_seed(1)
token_ids = {line.split("\t")[0]: token_id for token_id, line in enumerate(read_corpus_lines("vocabulary"), EOS_ID + 1)}
pairs = [
    [[*map(token_ids.get, side.split()), EOS_ID] for side in line.split("\t")]
    for line in read_corpus_lines("train.tsv")
]
random.shuffle(pairs)
batches = []
if job.tuned:
    for pair in sorted(pairs, key=lambda pair: (max(map(len, pair)), len(pair[1]))):
        if not batches or (len(batches[-1]) + 1) * max(map(len, pair)) > job.batch_tokens:
            batches.append([])
        batches[-1].append(pair)
else:
    batches = [pairs[start : start + job.batch_sentences] for start in range(0, len(pairs), job.batch_sentences)]
random.shuffle(batches)
tensor_batches = [[tuple(map(torch.tensor, pair)) for pair in batch] for batch in islice(cycle(batches), job.steps)]

model_class = {"decoder_only": DecoderOnlyModel, "transformer": TransformerModel}.get(job.engine, RecurrentModel)
model = model_class(len(token_ids) + EOS_ID + 1).to(job.device)
optimizer, timer = torch.optim.AdamW(model.parameters(), lr=1e-3, fused=job.tuned or None), StepTimer()
for batch in tensor_batches:
    optimizer.zero_grad()
    with torch.autocast(job.device, torch.bfloat16, enabled=job.precision == "bf16"):
        loss = model.compute_loss(batch)
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    loss.item()  # as a tutorial's logging does; on a GPU it also synchronises before the timer is read
    timer.record_step(sum(len(target) for _, target in batch))
timer.print_result(sum(weight.numel() for weight in model.parameters()))
