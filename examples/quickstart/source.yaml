# A name of its own keeps these resources apart from those of other directories in the same store.
kind: Source
name: quickstart
