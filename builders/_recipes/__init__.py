"""The built-in recipes. They import only public names, as a user's recipe does."""
