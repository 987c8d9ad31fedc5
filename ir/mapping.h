// The deleter of a memory-mapped file. A tensor finds its whole mapping through std::get_deleter.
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
