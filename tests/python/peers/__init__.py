"""The parties of the interop tests: ca2ad daemons, reference peers and the HTTP between them."""
