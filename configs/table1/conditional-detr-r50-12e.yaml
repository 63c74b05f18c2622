# Table 1: Conditional DETR-R50, 12 epochs.
model: conditional-detr-r50
recipe: paper
train:
  epochs: 12
