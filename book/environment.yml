# What builds the book. `./dev book` creates this environment.
channels: [conda-forge]
dependencies:
  - mdbook=0.5
  - python=3.12
