# The paper's exact decoder, matching and loss, at a cost that a CPU can afford:
#
#     teamdetr ablate my-dataset --config examples/paper_decoder.yaml --out ablation
#
# The backbone and the encoder of the COCO-trained DETR-R50 are frozen, and their output is cached on disk.
# Only a small DAB-DETR decoder trains, from fresh weights. Teams act on nothing else.
model: team-dab-detr-r50
weights: facebook/detr-resnet-50
image_size: [320, 320]
cached_views: 2
log_assignments: true
preference_split: train  # so that no setting sees the images that it is scored on
preference_until: 1.0  # as in the paper
team: {shares: [0.65, 0.20, 0.15], overflow_cost: null}  # the paper's, and not fitted to the data
augment: {mosaic: 0.0, zoom: 1.3}  # so that the scales stay those of the photographs
architecture:
  frozen_encoder: true
  temperature: 10000.0  # of the positions that the encoder was trained with
  decoder_layers: 2
  decoder_width: 128
  decoder_ffn_width: 256
  num_queries: 48
  detections: 100
train:
  batch_size: 16
  optimizer: muon
  lr: 0.005  # chosen on the baseline alone
  clip: 1.0
  decay: linear
  average: null
  validations: epoch
  loader_threads: 0
