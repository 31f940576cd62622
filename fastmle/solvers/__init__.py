"""Minimisers. They see an Objective, never the data, and hold nothing of length N."""
