"""Runs operator files that were written for CANN, by giving them its modules."""
