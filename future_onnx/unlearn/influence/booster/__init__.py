"""What a booster owes to the forget rows. Its leaves are Newton steps on the residuals before them."""
