"""Classifying point clouds with attention."""

from teamdetr.pointclouds.classifier import Classification, PointClassifier
from teamdetr.pointclouds.formats import read_cloud
from teamdetr.pointclouds.task import train

__all__ = ["Classification", "PointClassifier", "read_cloud", "train"]
