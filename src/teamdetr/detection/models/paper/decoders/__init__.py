"""One file per decoder design. B: images, Q: queries, T: cells of the memory, D: width, L: layers."""
