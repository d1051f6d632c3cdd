"""Header parsing and the host decoder, shared by both back ends."""
