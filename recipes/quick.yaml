name: quick
description: A first look at five generations of engines, learning to pronounce English words.
tasks: [cmudict]
engines: [rnn, lstm, rnn_attention, transformer, decoder_only]
budget: {parameters: 150_000, steps: 300, batch_size: 64}
training: {validations: 2}
seeds: 1
