# Table 2, S3: S1 with grouping by relative scale.
model: team-dab-detr-r50
recipe: paper
team:
  position: false
  preference: false
train:
  epochs: 12
