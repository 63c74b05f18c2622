# Table 1: Anchor DETR-R50, 12 epochs.
model: anchor-detr-r50
recipe: paper
train:
  epochs: 12
