"""Any grid as a plant: its case, its events, its sensors, and the engines that move it."""
