"""A command is a function or a `Group` of its name, and a line in `cli.main.COMMANDS`.

Commands share a module only if they need much the same code, since all that a module imports delays their start.
"""
