"""One module for each tracker, used as its own documentation shows and with its defaults.

Each has `Run(name, config)` with `log(result, step)` and `close()`, and `Reader()`, whose construction
does the imports and whose methods each open the store anew. All work in the current directory.
"""
