"""Assembles Linux guests from Debian packages, and drives their consoles.

The demo, the system tests, the benchmark and scripts/guest all use it. It needs no privilege.
"""
