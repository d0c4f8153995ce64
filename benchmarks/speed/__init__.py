"""Every command and Python call of gridbench, timed beside the fastest peer that runs here, or beside its floor."""
