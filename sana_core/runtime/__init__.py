"""Devices, precision, memory and CUDA graphs."""
