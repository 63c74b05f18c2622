# The model and recipe of ablation.py. They were chosen on the baseline's validation AP alone.
model: team-dab-detr-r50
recipe: paper
image_size: 64
architecture:
  backbone: {name: resnet18, weights: a1_in1k, frozen_stride: 8}
  stride: 8
  width: 64
  heads: 4
  encoder_layers: 1
  decoder_layers: 3
  ffn_width: 128
  num_queries: 30
  detections: 30
team: {tau: 30, late_tau: 10}  # the paper's 300 and 100, for a tenth of its queries and few validation images
train:
  epochs: 8
  optimizer: muon
  lr: 0.003
  weight_decay: 0.01
  warmup: 0.03
  decay: linear
  decay_start: 0.5
  decay_to: 0.02
  loader_threads: 0
