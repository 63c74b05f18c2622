# Table 1: DAB-DETR-R101, 50 epochs.
model: dab-detr-r101
recipe: paper
train:
  epochs: 50
