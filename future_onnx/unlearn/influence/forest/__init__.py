"""What a forest owes to the forget rows. Its leaves are means of labels."""
