"""`kind: mqtt`, as a source of readings and of labels."""
