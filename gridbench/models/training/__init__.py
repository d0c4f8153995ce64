"""Training nets, in torch."""
