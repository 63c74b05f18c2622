# Table 1: DINO-4scale-1stage-R50, 12 epochs.
model: dino-4scale-1stage-r50
recipe: paper
train:
  epochs: 12
