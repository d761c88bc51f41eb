"""`sana-sprint serve`: the picture APIs of OpenAI and of AUTOMATIC1111. It needs the `serve` extra."""
