"""Finds accesses out of bounds from inside the candidate's sandbox, where the arena's guards cannot.

A candidate can defeat all of it. It finds mistakes, and a finding can only fail the candidate's own case.
"""
