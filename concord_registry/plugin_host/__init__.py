"""What plugins get from Concord: the `Host` of a command, and a package to start from."""
