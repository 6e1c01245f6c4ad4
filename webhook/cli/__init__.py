"""The npugate command: one module a subcommand."""
