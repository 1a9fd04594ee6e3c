"""The requests and replies that the library, the service and the clients share."""
