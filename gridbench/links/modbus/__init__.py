"""`kind: modbus`"""
