name: shapes
description: Which engine suits which shape of task, from one label for a sequence to a sequence for a sequence?
tasks:
  - name: banking77  # N-to-1
    budget: {parameters: 150_000, steps: 500}
  - name: parity  # N-to-1, tested on longer inputs than it was trained on
    min_length: 1
    max_length: 12
    test_length: 40
    validation_size: 400
    budget: {parameters: 20_000, steps: 700}
    training: {dropout: 0}
  - name: pos_english  # N-to-N
    budget: {parameters: 400_000, steps: 400, batch_tokens: 800}
  - name: shakespeare  # language modelling
    window: 64
    budget: {parameters: 100_000, steps: 400, batch_size: 12}
    training: {dropout: 0}
  - name: g2p_french  # N-to-M
    budget: {parameters: 100_000, steps: 500}
    training: {dropout: 0}
engines: [mlp, rnn, lstm, transformer, decoder_only, encoder_only]
training: {dropout: 0.1, validations: 3}
seeds: 3
claims:
  - {text: "An MLP at every position cannot see order; a recurrent connection can", task: shakespeare, better: rnn, than: mlp}
  - {text: Gates carry a signal further than a plain RNN does, task: banking77, better: lstm, than: rnn}
  - {text: Reading in both directions helps tagging, task: pos_english, better: encoder_only, than: decoder_only}
  - {text: A decoder alone classifies as well as an encoder, task: banking77, better: decoder_only, than: encoder_only, margin: 2}
  - {text: A decoder alone can do what an encoder and a decoder do, task: g2p_french, better: decoder_only, than: transformer, margin: 2}
  - {text: Newer is always better, task: parity, better: encoder_only, than: lstm}
