"""A network as one C file and its header, and the memory that those need."""
