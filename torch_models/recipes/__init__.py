"""What a recipe is, and the built-in ones as TOML files."""
