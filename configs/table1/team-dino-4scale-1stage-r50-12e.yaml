# Table 1: Team DINO-4scale-1stage-R50, 12 epochs.
model: team-dino-4scale-1stage-r50
recipe: paper
train:
  epochs: 12
