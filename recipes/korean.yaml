name: korean
description: Pronouncing, tagging and translating Korean; and should a model read Hangul's letters or its syllables?
tasks:
  - {name: g2p_korean, label: g2p-jamo}
  - {name: g2p_korean, label: g2p-syllables, unit: character}
  - name: pos_korean
    budget: {parameters: 250_000, steps: 250}
    training: {dropout: 0.1}
  - name: tatoeba_korean
    budget: {parameters: 300_000, steps: 400}
    training: {dropout: 0.1}
engines:
  - {name: lstm, bidirectional: true}  # the same encoder as rnn_attention's
  - rnn_attention
  - transformer
  - encoder_only
budget: {parameters: 150_000, steps: 700, batch_size: 64}
training: {validations: 2}
seeds: 3
claims:
  - {text: "One summary vector is a bottleneck, and attention removes it", task: g2p-jamo, better: rnn_attention, than: lstm}
  - {text: Attention alone pronounces as well as an RNN with attention, task: g2p-jamo, better: transformer, than: rnn_attention, margin: 2}
  - {text: Attention alone translates as well as an RNN with attention, task: tatoeba_korean, better: transformer, than: rnn_attention, margin: 1}
  - {text: Self-attention tags as well as a bidirectional LSTM, task: pos_korean, better: encoder_only, than: lstm, margin: 1}
