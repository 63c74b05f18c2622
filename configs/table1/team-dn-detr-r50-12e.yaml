# Table 1: Team DN-DETR-R50, 12 epochs.
model: team-dn-detr-r50
recipe: paper
train:
  epochs: 12
