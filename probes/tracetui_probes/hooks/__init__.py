"""Hooks on TensorFlow, one module for each area."""
