"""The names that earlier releases had. Nothing here is imported until a program asks for one of them."""
