"""What is stored or exchanged: voices, vocoders, recognisers, the card, the hub, Amphion's files and Spaces."""
