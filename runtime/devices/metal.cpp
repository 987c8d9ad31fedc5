#include "runtime/devices/metal.h"

#include "ir/diagnostic.h"

#ifndef __APPLE__  // There, metal.mm has the launcher.
std::shared_ptr<logos::Gpu> logos::open_metal() {
  throw Error("Metal runs only on macOS; --simulate runs its kernels on this machine's CPU");
}
#endif
