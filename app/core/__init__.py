"""What `import poolserve` offers. Nothing here knows of HTTP or of a terminal."""
