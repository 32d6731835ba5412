"""The `oarlock` command. A module for each subcommand; each imports what is slow only when it runs."""
