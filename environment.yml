# What building logosc needs. `./dev` creates this environment.
# A package marked [linux] or [osx] is installed on that system alone.
channels: [conda-forge]
dependencies:
  - gxx=14  # [linux]
  - clangxx=22  # [osx]
  - cmake=4
  - ninja=1
  - ccache=4
  - antlr=4.13
  - antlr-cpp-runtime=4.13
  - llvmdev=22
  - clang-22=22  # compiles Metal text for --simulate
  - libboost-devel=1  # Boost.Context, for the simulated threads
  - cli11=2
  - cpp-httplib=0.43
  - doctest=2
  - fmt=12
  - nlohmann_json=3
  - pcre2=10
  - libutf8proc=2
  - libjpeg-turbo=3  # the decoders that Pillow has, so that pixels agree
  - libpng=1.6
  - mpich=5  # its header; the library is loaded only under mpirun
  - zlib=1
  - zstd=1
  - huggingface_hub=1  # for `hf`, which logosc runs to download a model
