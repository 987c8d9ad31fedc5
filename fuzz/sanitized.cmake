# The settings of build-sanitized/, which `./dev fuzz` and `./dev sanitize` share. For `cmake -C`.
set(LOGOS_SANITIZED ON CACHE BOOL "")

# UBSan cannot check the types of generated functions, nor of a driver's, whose handles are opaque.
set(flags -O0 -gline-tables-only -fsanitize=address,undefined -fno-sanitize=function
    -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS -Wno-missing-designated-field-initializers)
list(JOIN flags " " flags)
set(CMAKE_CXX_FLAGS ${flags} CACHE STRING "" FORCE)
