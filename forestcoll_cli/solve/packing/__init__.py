"""Step 3, tree packing: spanning trees that fill those arcs."""
