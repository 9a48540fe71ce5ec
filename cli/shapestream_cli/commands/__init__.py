"""One module per subcommand: flags and console output."""
