"""The ops that `Pipeline.map` takes. An op edits a plan and never touches a pixel."""
