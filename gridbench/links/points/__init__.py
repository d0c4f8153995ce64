"""What the links of IEC 104, DNP3 and GOOSE share."""
