"""Random intercepts: the likelihood with their levels integrated out."""
