name: history
description: Five generations of sequence engines, at the same size and on the same data. What did each one add?
tasks:
  - {name: cmudict, budget: {steps: 1200}}
  - {name: reverse, min_length: 2, max_length: 14}
  - {name: sort, min_length: 2, max_length: 14}
engines: [rnn, lstm, rnn_attention, transformer, decoder_only]
budget: {parameters: 150_000, steps: 400, batch_size: 64}
training: {validations: 3}
seeds: 3
claims:
  - {text: Gates carry a signal further than a plain RNN does, task: cmudict, better: lstm, than: rnn}
  - {text: "One summary vector is a bottleneck, and attention removes it", task: cmudict, better: rnn_attention, than: lstm}
  - {text: Attention needs no recurrence to beat a gated memory, task: cmudict, better: transformer, than: lstm}
  - {text: Attention alone matches an RNN with attention, task: cmudict, better: transformer, than: rnn_attention, margin: 2}
  - {text: A decoder alone can do what an encoder and a decoder do, task: cmudict, better: decoder_only, than: transformer, margin: 2}
