"""Find the changes that reproduce an observed output.

`diagnosis` leads. It takes `candidates` in order, and has `trials` judge each, at first on small `boxes` of the output.
`chance` then says whether a fit could be luck.
"""
