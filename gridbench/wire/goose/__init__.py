"""GOOSE, of IEC 61850-8-1: whole Ethernet frames, with no signature and no encryption."""
