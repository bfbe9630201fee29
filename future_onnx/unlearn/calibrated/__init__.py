"""The default method: estimate what a retrained model would predict, and edit the trees to match."""
