def subcommands_of(command):
    """Those of a group, which builds each only when it is asked for. Any other command has none."""
    return [command.get_command(None, name) for name in getattr(command, "commands", ())]
