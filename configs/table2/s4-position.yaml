# Table 2, S4: S3 with the position constraint.
model: team-dab-detr-r50
recipe: paper
team:
  preference: false
train:
  epochs: 12
