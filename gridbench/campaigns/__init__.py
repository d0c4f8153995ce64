"""Campaigns: many drills with uncertain inputs, and what their outcomes depend on."""
