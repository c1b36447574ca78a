"""Every feature through every interface, at three sizes, with peak memory."""
