name: beyond
description: >-
  After the Transformer: linear attention and Mamba swap attention's growing cache for a state of fixed size.
  What does that cost in recall as the pairs to remember grow, and does one layer of attention buy it back?
  Recall is learned in a sudden jump, which some seeds make within this budget and others do not.
tasks:
  - name: lookup
    validation_size: 300
    test_size: 500
    sweep: {max_length: [2, 4, 8]}  # the maximum number of key-value pairs; every key is queried
engines:
  - decoder_only
  - linear_attention
  - mamba
  - {name: mamba, label: hybrid, mixers: [mamba, attention]}
budget: {parameters: 50_000, steps: 1200, batch_size: 32}
training: {validations: 3}
seeds: 3
claims:
  - {text: Softmax attention recalls more than linear attention, task: lookup max_length=4, better: decoder_only, than: linear_attention}
  - {text: Choosing what to write and forget improves on a plain sum, task: lookup max_length=4, better: mamba, than: linear_attention}
  - {text: "With few pairs, a state of fixed size is enough", task: lookup max_length=2, better: mamba, than: decoder_only, margin: 2}
  - {text: "With many pairs, one layer of attention restores recall", task: lookup max_length=8, better: hybrid, than: mamba}
