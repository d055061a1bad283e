"""Policies that run a model."""
