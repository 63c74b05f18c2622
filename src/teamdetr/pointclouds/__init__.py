"""Classifying point clouds with attention."""

from teamdetr.pointclouds.classifier import PointClassifier
from teamdetr.pointclouds.formats import read_cloud
from teamdetr.pointclouds.task import train

__all__ = ["PointClassifier", "read_cloud", "train"]
