"""A booster is grown again whole, since each tree is fitted to the errors of those before it."""
