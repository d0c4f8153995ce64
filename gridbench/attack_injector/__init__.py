"""Attacks, and the injector that holds them to their targets and budgets."""
