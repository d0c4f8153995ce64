"""The one port between the pipeline and a detector, and what stands behind it."""
