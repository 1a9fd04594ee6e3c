"""The routes: poolserve's own API, the Open Inference Protocol, and their description."""
