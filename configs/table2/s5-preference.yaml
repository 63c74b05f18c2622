# Table 2, S5: S4 with preference extraction, which is all of Team DETR.
model: team-dab-detr-r50
recipe: paper
train:
  epochs: 12
