# Table 1: DAB-DETR-R101, 12 epochs.
model: dab-detr-r101
recipe: paper
train:
  epochs: 12
