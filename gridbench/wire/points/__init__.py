"""What the protocols of substations share: they send single points, often only on change."""
