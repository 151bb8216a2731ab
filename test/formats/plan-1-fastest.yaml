version: 1
instructions:
  - touch the red block
trials: 1
time_limit: 20
seed: 5
variants:
  fastest: {quality: fastest}
