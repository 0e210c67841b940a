name: fine-tuning
description: What is someone else's pretraining worth? DistilBERT, T5 and GPT-2 against engines trained from scratch.
tasks:
  - name: sst2  # one epoch
    budget: {parameters: 500_000, steps: 217}
  - name: sst2  # three epochs, which is too slow for the pretrained models
    label: sst2-longer
    budget: {parameters: 500_000, steps: 651}
    training: {validations: 6}
  - name: multi30k
    max_words: 8
    vocabulary: 2000
    budget: {parameters: 300_000, steps: 100}
  - name: multi30k
    label: multi30k-longer
    max_words: 8
    vocabulary: 2000
    budget: {parameters: 300_000, steps: 1000}
    training: {validations: 3}
engines:
  - {name: lstm, bidirectional: true, tasks: [sst2, sst2-longer]}
  - {name: rnn_attention, tasks: [multi30k, multi30k-longer]}
  - encoder_only
  - transformer
  # Conventional learning rates: a search would take an hour.
  - {name: "huggingface:distilbert/distilbert-base-uncased", label: distilbert, lr: 5e-5, tasks: [sst2]}
  - {name: "huggingface:google-t5/t5-small", label: t5-small, prefix: "translate German to English: ", lr: 5e-4, tasks: [multi30k]}
  - {name: "huggingface:distilbert/distilgpt2", label: distilgpt2, lr: 2e-4, tasks: [multi30k]}
budget: {batch_size: 32}
training: {dropout: 0.1, validations: 1, threads: 1}
seeds: 3
claims:
  - {text: A pretrained encoder beats the same kind of encoder trained from scratch, task: sst2, better: distilbert, than: encoder_only}
  - {text: A pretrained encoder-decoder translates better than one from scratch, task: multi30k, better: t5-small, than: transformer}
  - {text: Pretraining on English alone still helps to translate into it, task: multi30k, better: distilgpt2, than: transformer}
  - {text: DistilBERT also beats an LSTM that trains three times as long, task: sst2, better: distilbert, than: lstm, than_task: sst2-longer}
  - {text: T5 also beats an engine that trains ten times as long, task: multi30k, better: t5-small, than: rnn_attention, than_task: multi30k-longer}
tuned:
  - {task: sst2, engine: lstm, lr: 0.016, setting: "d538465661d2", scores: {0.002: 73.0505, 0.004: 76.9495, 0.008: 78.4404, 0.016: 78.6697, 0.032: 74.8853}}
  - {task: sst2, engine: encoder_only, lr: 0.008, setting: "5455ee21ed4a", scores: {0.002: 71.9037, 0.004: 76.6055, 0.008: 77.4083, 0.016: 76.6055}}
  - {task: sst2-longer, engine: lstm, lr: 0.016, setting: "3a61a04edae9", scores: {0.002: 77.7523, 0.004: 78.3257, 0.008: 79.5872, 0.016: 79.9312, 0.032: 77.4083}}
  - {task: sst2-longer, engine: encoder_only, lr: 0.008, setting: "5ecefd8522c6", scores: {0.002: 76.8349, 0.004: 77.867, 0.008: 79.4725, 0.016: 75.8028}}
  - {task: multi30k, engine: rnn_attention, lr: 0.016, setting: "95464a0aca4a", scores: {0.002: 3.4659, 0.004: 4.9658, 0.008: 6.6547, 0.016: 8.4617, 0.032: 4.7352}}
  - {task: multi30k, engine: transformer, lr: 0.008, setting: "c450b17a25ba", scores: {0.002: 0.7455, 0.004: 0.9262, 0.008: 2.1692, 0.016: 0.8191}}
  - {task: multi30k-longer, engine: rnn_attention, lr: 0.008, setting: "03c5aead28c7", scores: {0.002: 23.9147, 0.004: 26.7732, 0.008: 29.353, 0.016: 25.0895}}
  - {task: multi30k-longer, engine: transformer, lr: 0.008, setting: "e00e61fba26b", scores: {0.002: 16.476, 0.004: 22.5056, 0.008: 23.9834, 0.016: 13.583}}
