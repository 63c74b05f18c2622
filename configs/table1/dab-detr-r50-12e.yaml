# Table 1: DAB-DETR-R50, 12 epochs.
model: dab-detr-r50
recipe: paper
train:
  epochs: 12
