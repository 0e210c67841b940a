# An equal search over optimizer and depth, at history's budget: seqbench run benchmarks/search.yaml --tune
name: search
tasks: [cmudict]
engines:
  - {name: rnn, search: {layers: [1, 2], training.optimizer: [adamw, muon]}}
  - {name: lstm, search: {layers: [1, 2], training.optimizer: [adamw, muon]}}
  - {name: rnn_attention, search: {layers: [1, 2], training.optimizer: [adamw, muon]}}
  - {name: transformer, search: {layers: [2, 4], training.optimizer: [adamw, muon]}}
  - {name: decoder_only, search: {layers: [2, 4], training.optimizer: [adamw, muon]}}
budget: {parameters: 150_000, steps: 1200, batch_size: 64}
training: {validations: 3}
seeds: 3
