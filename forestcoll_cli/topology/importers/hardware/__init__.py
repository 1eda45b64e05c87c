"""What the parsers give: machines and fabrics, and what is known of their parts."""
