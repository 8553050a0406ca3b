"""The command line: absl flags in, calls to the library out."""
