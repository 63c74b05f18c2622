"""The parts of scripts/pretrain.py."""
