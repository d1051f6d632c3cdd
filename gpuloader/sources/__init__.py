"""Where samples come from: tables of files, and the reader that fetches a batch of them."""
