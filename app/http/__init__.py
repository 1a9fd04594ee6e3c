"""What every request goes through, whichever API it calls: the socket, limits, memory and errors."""
