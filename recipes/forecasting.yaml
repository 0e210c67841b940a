name: forecasting
description: Does a sequence engine forecast the next 24 hours of a temperature better than a linear map?
tasks: [etth1]
engines:
  - {name: mlp, lr: 3e-3}
  - {name: lstm, lr: 3e-3}
  - {name: conv, lr: 5e-3}
budget: {parameters: 10_000, steps: 800, batch_size: 32}
training: {dropout: 0, validations: 2}
seeds: 2
claims:
  - {text: An engine that sees the order of the steps forecasts better, task: etth1, better: lstm, than: mlp}
