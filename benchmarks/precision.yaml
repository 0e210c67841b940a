name: precision
description: Does bf16 cost quality?
tasks: [multi30k]
engines:
  - {name: transformer, label: bf16, layers: 3, width: 128, training: {precision: bf16}}
  - {name: transformer, label: fp32, layers: 3, width: 128, training: {precision: fp32}}
budget: {steps: 500, batch_tokens: 1000}
training: {dropout: 0.1, validations: 1, threads: 1}
seeds: 2
