"""What a model that never saw a row would predict for it."""
