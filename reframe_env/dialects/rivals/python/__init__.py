"""Working out which crops a cell of Python asks for, from its syntax tree and the images' sizes."""
