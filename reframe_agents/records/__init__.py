"""Trajectories as stored lines, and their replay."""
