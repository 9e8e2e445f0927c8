"""Leaderboards and evaluation reports."""
