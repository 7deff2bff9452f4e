"""Planning and running builds. Nothing here knows a particular recipe."""
