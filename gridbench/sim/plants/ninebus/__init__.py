"""The three-machine, nine-bus grid."""
