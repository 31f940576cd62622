"""Small tools that know nothing of regression."""
