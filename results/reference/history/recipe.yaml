# Written by seqbench, which replaces it on each run. To change it, edit a copy.
name: history
description: Five generations of sequence engines, at the same size and on the same data. What did each one add?
tasks:
  - {name: cmudict, budget: {steps: 1200}}
  - {name: reverse, min_length: 2, max_length: 14}
  - {name: sort, min_length: 2, max_length: 14}
engines:
  - {name: rnn}
  - {name: lstm}
  - {name: rnn_attention}
  - {name: transformer}
  - {name: decoder_only}
budget: {parameters: 150000, steps: 400, batch_size: 64}
training: {optimizer: {name: adamw}, schedule: linear, accumulation: 1, warmup: 0.3, weight_decay: 0.01, clip: 1.0, label_smoothing: 0.1, dropout: 0.0, validations: 3, patience: null, precision: null, threads: null}
decoding: {beam: 1, length_penalty: 1.0}
seeds: 3
claims:
  - {text: Gates carry a signal further than a plain RNN does, task: cmudict, better: lstm, than: rnn}
  - {text: 'One summary vector is a bottleneck, and attention removes it', task: cmudict, better: rnn_attention, than: lstm}
  - {text: Attention needs no recurrence to beat a gated memory, task: cmudict, better: transformer, than: lstm}
  - {text: Attention alone matches an RNN with attention, task: cmudict, better: transformer, than: rnn_attention, margin: 2.0}
  - {text: A decoder alone can do what an encoder and a decoder do, task: cmudict, better: decoder_only, than: transformer, margin: 2.0}
tuned:
  - {task: cmudict, engine: rnn, lr: 0.002, setting: 9dc002e1d275, scores: {0.001: 18.3163, 0.002: 20.051, 0.004: 15.3061}}
  - {task: cmudict, engine: lstm, lr: 0.008, setting: 1c8e6a64b73a, scores: {0.004: 38.5714, 0.008: 42.602, 0.016: 38.4694}}
  - {task: cmudict, engine: rnn_attention, lr: 0.008, setting: df971c974ac8, scores: {0.004: 53.9796, 0.008: 54.7449, 0.016: 52.8571}}
  - {task: cmudict, engine: transformer, lr: 0.008, setting: 4d2c732550e8, scores: {0.004: 50.4082, 0.008: 51.8878, 0.016: 50.8163}}
  - {task: cmudict, engine: decoder_only, lr: 0.008, setting: 2142b87f1216, scores: {0.004: 49.6939, 0.008: 50.051, 0.016: 48.9796}}
  - {task: reverse, engine: rnn, lr: 0.001, setting: eea5578fd5d8, scores: {0.0005: 82.6, 0.001: 88.2, 0.002: 83.8, 0.004: 59.2}}
  - {task: reverse, engine: lstm, lr: 0.004, setting: 85cdc00442d1, scores: {0.002: 46.3, 0.004: 54.1, 0.008: 53.5, 0.016: 46.2}}
  - {task: reverse, engine: rnn_attention, lr: 0.008, setting: a97736e72bbd, scores: {0.004: 99.6, 0.008: 99.6, 0.016: 99.3}}
  - {task: reverse, engine: transformer, lr: 0.032, setting: 46db05b11554, scores: {0.004: 99.9, 0.008: 100.0, 0.016: 100.0, 0.032: 100.0, 0.064: 3.5}}
  - {task: reverse, engine: decoder_only, lr: 0.004, setting: 31799567f684, scores: {0.002: 83.2, 0.004: 98.0, 0.008: 97.7, 0.016: 90.8}}
  - {task: sort, engine: rnn, lr: 0.002, setting: 65540d568f0a, scores: {0.001: 24.6, 0.002: 26.8, 0.004: 16.3}}
  - {task: sort, engine: lstm, lr: 0.016, setting: 73eaf1f7a95a, scores: {0.004: 91.1, 0.008: 96.8, 0.016: 97.2, 0.032: 58.8}}
  - {task: sort, engine: rnn_attention, lr: 0.008, setting: 5b912863b822, scores: {0.004: 88.5, 0.008: 90.4, 0.016: 85.7}}
  - {task: sort, engine: transformer, lr: 0.008, setting: 5855cea5a264, scores: {0.004: 90.7, 0.008: 92.5, 0.016: 86.6}}
  - {task: sort, engine: decoder_only, lr: 0.004, setting: d9f69cd93209, scores: {0.002: 56.9, 0.004: 58.7, 0.008: 56.9, 0.016: 55.9}}
