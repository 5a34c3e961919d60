"""Labelled surveys."""
