# Table 1: Team DAB-DETR-R101, 50 epochs.
model: team-dab-detr-r101
recipe: paper
train:
  epochs: 50
