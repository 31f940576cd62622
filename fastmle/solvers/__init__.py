"""Minimisers. They see only the protocols of `protocol`, and hold nothing of length N."""
