"""Forests whose retained rows are at hand: what the forget rows reached is trained again."""
