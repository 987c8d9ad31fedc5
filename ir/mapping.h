// The deleter of a file's mapping, by which a tensor that points into it finds all of it.
#pragma once

#include <sys/mman.h>

#include <cstddef>

namespace logos {

struct Mapping {
  void* start;
  size_t bytes;

  void operator()(const void*) const { munmap(start, bytes); }
};

}  // namespace logos
