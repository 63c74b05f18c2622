# Table 1: DAB-DETR-R50, 50 epochs.
model: dab-detr-r50
recipe: paper
train:
  epochs: 50
