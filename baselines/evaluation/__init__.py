"""Scoring models and comparing them, up to the paper's tables."""
