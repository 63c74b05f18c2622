# Table 1: DN-DETR-R50, 12 epochs.
model: dn-detr-r50
recipe: paper
train:
  epochs: 12
