"""The CPU back end: tiles become loops over native vectors, and a pool of workers runs the programs."""
