"""Back ends run jobs. They know nothing of sources, orders or ops."""
