# The default task and engines of `compare`, by task shape. `train` defaults to a shape's first engine.
task: file
engines:
  n-to-1: &encoders
    - {name: lstm, bidirectional: true, lr: 1e-2}
    - {name: mlp, lr: 1e-2}
    - {name: encoder_only, lr: 5e-3}
  n-to-n: *encoders
  n-to-m:
    - {name: rnn_attention, lr: 1e-2}
    - {name: lstm, lr: 1e-2}
    - {name: transformer, lr: 5e-3}
  language-model:
    - {name: lstm, lr: 1e-2}
    - {name: mlp, lr: 1e-2}
    - {name: decoder_only, lr: 5e-3}
