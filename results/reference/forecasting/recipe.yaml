# Written by seqbench, which replaces it on each run. To change it, edit a copy.
name: forecasting
description: Does a sequence engine forecast the next 24 hours of a temperature better than a linear map?
tasks:
  - {name: etth1}
engines:
  - {name: mlp, lr: 0.003}
  - {name: lstm, lr: 0.003}
  - {name: conv, lr: 0.005}
budget: {parameters: 10000, steps: 800, batch_size: 32}
training: {optimizer: {name: adamw}, schedule: linear, accumulation: 1, warmup: 0.1, weight_decay: 0.01, clip: 1.0, label_smoothing: 0.1, dropout: 0.0, validations: 2, patience: null, precision: null, threads: null}
decoding: {beam: 1, length_penalty: 1.0}
seeds: 2
claims:
  - {text: An engine that sees the order of the steps forecasts better, task: etth1, better: lstm, than: mlp}
