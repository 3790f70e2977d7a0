"""The networks, and the folder that they are saved in."""
