# Table 2, S1: DAB-DETR-R50 with no part of Team DETR.
model: dab-detr-r50
recipe: paper
train:
  epochs: 12
