"""Files, arrays and data frames behind one `Table` interface. Nothing here knows about models."""
