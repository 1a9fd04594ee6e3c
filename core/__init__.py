"""One call, from what people have to a result. Nothing here knows of HTTP or of a terminal."""
