# Table 1: Team DAB-DETR-R50, 12 epochs.
model: team-dab-detr-r50
recipe: paper
train:
  epochs: 12
