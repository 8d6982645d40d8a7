"""Column chunks: a copy of the numbers in the rows, laid out for reading one key at a time.

A stretch is some 2,048 results of one attempt, none of them superseded. Each attempt is sealed in stretches up to its
`sealed_seq`; its later results are unchunked, and are read from the rows.
"""
