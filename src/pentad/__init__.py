"""Pentad: a whole AI computing stack in Python."""
