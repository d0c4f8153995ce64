"""The 14-bus grid on which false data is injected."""
