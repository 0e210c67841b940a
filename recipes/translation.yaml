name: translation
description: Five generations of engines translate German image captions into English, at the same size and in the same steps.
tasks: [multi30k]
engines:  # remove an `lr` to let --tune search for it
  - {name: rnn, bidirectional: true, lr: 1e-3}
  - {name: lstm, bidirectional: true, lr: 4e-3}
  - {name: rnn_attention, lr: 6e-3}
  - {name: transformer, layers: 2, ffn_ratio: 2, positions: rotary, lr: 4e-3}
  - {name: decoder_only, layers: 4, ffn_ratio: 2, lr: 4e-3}
budget: {parameters: 2_500_000, steps: 1400, batch_tokens: 1000}
training: {dropout: 0.1, warmup: 0.25, validations: 2, threads: 1}
decoding: {beam: 4}
seeds: 3
claims:
  - {text: Gates carry a signal further than a plain RNN does, task: multi30k, better: lstm, than: rnn}
  - {text: "One summary vector is a bottleneck, and attention removes it", task: multi30k, better: rnn_attention, than: lstm}
  - {text: Attention alone matches or beats an RNN with attention, task: multi30k, better: transformer, than: rnn_attention, margin: 1}
  - {text: A decoder alone can do what an encoder and a decoder do, task: multi30k, better: decoder_only, than: transformer, margin: 1}
