"""Benchmarks against the peers that are installed, all in one run and taking turns. Internal.

This is the only part of Pentad that calls another library's arithmetic, and it does so only to compare.
"""
