"""From machines and fabrics to the text of a topology file."""
