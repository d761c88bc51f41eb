"""The formats in which a weight is held: dense, quantized or scaled."""
