# The formatters and linters. `./dev lint` creates this environment.
channels: [conda-forge]
dependencies:
  - clang-22=22
  - clang-tools=22
  - mypy=2
  - ruff=0.16
