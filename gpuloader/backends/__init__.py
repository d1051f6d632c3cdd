"""Back ends carry out plans. Modules at this level hold the host's part, which both share."""
