# Table 2, S2: S1 with grouping by absolute scale.
model: team-dab-detr-r50
recipe: paper
team:
  scale: absolute
  cuts: [128, 256] # pixels; a guess, as the authors published no code or setting for this row
  position: false
  preference: false
train:
  epochs: 12
