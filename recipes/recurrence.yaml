name: recurrence
description: What do gates, clipping, a second direction and a second layer each do for a recurrent network?
tasks:
  - name: recall
    train_size: 12_000
    validation_size: 300
    test_size: 500
    budget: {parameters: 12_000, steps: 400, batch_size: 16}
    sweep: {max_length: [20, 100, 500]}
  - name: g2p_french
    budget: {parameters: 60_000, steps: 600}
    sweep: {budget.examples: [500, 8000]}
  - name: pos_english
    budget: {parameters: 400_000, steps: 600, batch_tokens: 800}
    training: {dropout: 0.2}
engines:
  - {name: rnn, tasks: [recall, g2p_french]}
  - {name: rnn, label: rnn-unclipped, training: {clip: null}, tasks: [recall]}
  - lstm
  - {name: lstm, label: lstm-two-layers, layers: 2, tasks: [pos_english]}
  - {name: lstm, label: lstm-both-ways, bidirectional: true, tasks: [pos_english]}
  # It predicts at the last position, like the other engines. Rotary positions are relative, so cannot mark position 0.
  - {name: decoder_only, positions: sinusoidal, tasks: [recall]}
training: {validations: 2}
seeds: 3
claims:
  - {text: Gates carry a signal further than a plain RNN does, task: recall max_length=100, better: lstm, than: rnn}
  - {text: "A plain RNN's gradient explodes, so clipping helps it", task: recall max_length=20, better: rnn, than: rnn-unclipped}
  - {text: Self-attention links distant items better than an LSTM, task: recall max_length=500, better: decoder_only, than: lstm}
  - {text: Reading in both directions helps, task: pos_english, better: lstm-both-ways, than: lstm}
  - {text: Stacking helps less than reading in both directions, task: pos_english, better: lstm-both-ways, than: lstm-two-layers}
  - {text: "With enough data, gates pay", task: g2p_french examples=8000, better: lstm, than: rnn}
  - {text: "With little data, they do not", task: g2p_french examples=500, better: rnn, than: lstm, margin: 2}
tuned:
  - {task: recall max_length=20, engine: rnn, lr: 0.004, setting: "1bbb167bd7bd", scores: {0.002: 14.6667, 0.004: 16.6667, 0.008: 10.3333}}
  - {task: recall max_length=20, engine: rnn-unclipped, lr: 0.008, setting: "718c6b3592c7", scores: {0.002: 12.3333, 0.004: 11.6667, 0.008: 14.3333, 0.016: 14.0}}
  - {task: recall max_length=20, engine: lstm, lr: 0.032, setting: "10c7d134356c", scores: {0.002: 53.3333, 0.004: 98.0, 0.008: 100.0, 0.016: 100.0, 0.032: 100.0, 0.064: 16.3333}}
  - {task: recall max_length=20, engine: decoder_only, lr: 0.016, setting: "2286bd838e19", scores: {0.002: 100.0, 0.004: 100.0, 0.008: 100.0, 0.016: 100.0, 0.032: 100.0}}
  - {task: recall max_length=100, engine: rnn, lr: 0.004, setting: "c5bdfa253e47", scores: {0.002: 10.0, 0.004: 11.0, 0.008: 7.3333}}
  - {task: recall max_length=100, engine: rnn-unclipped, lr: 0.004, setting: "0abb06b2dc2c", scores: {0.002: 7.0, 0.004: 11.3333, 0.008: 11.0}}
  - {task: recall max_length=100, engine: lstm, lr: 0.016, setting: "82988f6bd153", scores: {0.002: 7.0, 0.004: 8.6667, 0.008: 13.3333, 0.016: 28.3333, 0.032: 6.3333}}
  - {task: recall max_length=100, engine: decoder_only, lr: 0.016, setting: "caf0f477f802", scores: {0.002: 98.0, 0.004: 100.0, 0.008: 100.0, 0.016: 100.0, 0.032: 100.0}}
  - {task: recall max_length=500, engine: rnn, lr: 0.004, setting: "8dfa1630a6ec", scores: {0.002: 5.3333, 0.004: 6.6667, 0.008: 5.6667}}
  - {task: recall max_length=500, engine: rnn-unclipped, lr: 0.002, setting: "4a27e2188243", scores: {0.001: 4.6667, 0.002: 6.0, 0.004: 5.3333, 0.008: 5.3333}}
  - {task: recall max_length=500, engine: lstm, lr: 0.008, setting: "49bb3e07bb61", scores: {0.002: 4.6667, 0.004: 5.0, 0.008: 5.6667, 0.016: 5.3333}}
  - {task: recall max_length=500, engine: decoder_only, lr: 0.016, setting: "bac350df91d3", scores: {0.002: 10.6667, 0.004: 82.0, 0.008: 97.0, 0.016: 100.0, 0.032: 100.0}}
  - {task: g2p_french examples=500, engine: rnn, lr: 0.001, setting: "94e5440dcfd1", scores: {0.0005: 98.6, 0.001: 98.2, 0.002: 99.1, 0.004: 99.5, 0.008: 99.6}}
  - {task: g2p_french examples=500, engine: lstm, lr: 0.001, setting: "a98ea853cfd0", scores: {0.0005: 96.2, 0.001: 93.5, 0.002: 93.5, 0.004: 93.9, 0.008: 94.2}}
  - {task: g2p_french examples=8000, engine: rnn, lr: 0.002, setting: "9b22746b212e", scores: {0.001: 88.1, 0.002: 85.1, 0.004: 87.5, 0.008: 94.7}}
  - {task: g2p_french examples=8000, engine: lstm, lr: 0.016, setting: "028462e3ec53", scores: {0.002: 75.0, 0.004: 59.7, 0.008: 52.3, 0.016: 50.7, 0.032: 74.5}}
  - {task: pos_english, engine: lstm, lr: 0.016, setting: "b22b7ffac241", scores: {0.002: 82.9045, 0.004: 86.8374, 0.008: 88.3803, 0.016: 88.953, 0.032: 88.8297}}
  - {task: pos_english, engine: lstm-two-layers, lr: 0.016, setting: "b2c860105adf", scores: {0.002: 80.9759, 0.004: 85.9625, 0.008: 88.2093, 0.016: 88.5792, 0.032: 88.3366}}
  - {task: pos_english, engine: lstm-both-ways, lr: 0.016, setting: "59a9052c6f24", scores: {0.002: 84.2128, 0.004: 88.436, 0.008: 90.4442, 0.016: 91.0288, 0.032: 90.7305}}
