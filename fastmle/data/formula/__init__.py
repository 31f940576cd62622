"""The formula language: R's operators and a fixed list of functions. No code is ever run."""
