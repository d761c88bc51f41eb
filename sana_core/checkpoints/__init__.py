"""From a file to a network: containers, name maps, LoRAs and building."""
