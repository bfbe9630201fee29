"""The rows of a request as the trees see them, and what they say of the rows not given."""
