from teamdetr.detection.inference.predictor import detect as detect
from teamdetr.detection.inference.predictor import tile_of as tile_of
