# Table 1: DETR-R50, 12 epochs.
model: detr-r50
recipe: paper
train:
  epochs: 12
