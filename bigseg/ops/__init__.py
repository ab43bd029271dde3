"""Whole-volume operations, made of stages."""
