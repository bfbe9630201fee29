"""How a model was trained: read from its trees, stated by the user, and checked against rows."""
