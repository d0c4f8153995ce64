"""A microgrid with inverters, solar and a diesel set."""
