# Table 1: Team DAB-DETR-R101, 12 epochs.
model: team-dab-detr-r101
recipe: paper
train:
  epochs: 12
