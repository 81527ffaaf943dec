"""Stand-ins for outside services, served on loopback. Benchmarks use them too."""
