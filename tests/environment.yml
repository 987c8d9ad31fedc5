# What the Python tests and the benchmarks compare logosc with. `./dev test` creates this environment.
channels: [conda-forge]
dependencies:
  - python=3.12
  - cuda-nvcc-tools=13  # [linux] for ptxas
  - gguf=0.17
  - nanobind=2  # builds the Python module
  - numpy=2.3
  - nvim=0.12  # the language server's client
  - oniguruma=6  # runs the TextMate grammar
  - openai=2  # the client that tries `logosc serve`
  - pillow=12
  - pynvim=0.6
  - pytest=9
  - pytest-xdist=3
  - pytorch-cpu=2
  - safetensors=0.8
  - timm=1
  - tokenizers=0.23
  - torchvision=0.28
  - transformers=5
  - triton=3  # [linux]
