"""Sana Sprint Live: the node, what a frame is drawn from, and one client's stream of frames."""
