"""`kind: packed`"""
