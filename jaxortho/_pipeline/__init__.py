"""Joins the layers: pose, solve, calibrate and summarise, for one data set or a batch."""
