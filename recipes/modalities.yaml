name: modalities
description: Is the Transformer tied to language? The same engines on DNA, heartbeats, pen strokes, speech and image patches.
tasks:
  - name: splice
    budget: {steps: 500, batch_size: 32}
  - name: ecg200
    budget: {steps: 200, batch_size: 16}
  - name: pendigits
    budget: {steps: 800}
  - name: japanese_vowels
    budget: {steps: 250, batch_size: 32}
  - name: mnist
    budget: {steps: 800}
engines:
  - mlp
  - {name: rnn, bidirectional: true}
  - {name: lstm, bidirectional: true}
  - encoder_only
budget: {parameters: 40_000}
training: {dropout: 0.1}
seeds: 3
claims:
  - {text: The Transformer reads DNA as well as an LSTM, task: splice, better: encoder_only, than: lstm, margin: 2}
  - {text: The Transformer reads heartbeats as well as an LSTM, task: ecg200, better: encoder_only, than: lstm, margin: 2}
  - {text: The Transformer reads pen strokes as well as an LSTM, task: pendigits, better: encoder_only, than: lstm, margin: 2}
  - {text: The Transformer reads speech as well as an LSTM, task: japanese_vowels, better: encoder_only, than: lstm, margin: 2}
  - {text: The Transformer reads image patches as well as an LSTM, task: mnist, better: encoder_only, than: lstm, margin: 2}
  - {text: "An MLP at every position cannot see order; a recurrent connection can", task: pendigits, better: rnn, than: mlp}
