"""Removal by construction: what the forget rows shaped is grown again from the retained ones."""
