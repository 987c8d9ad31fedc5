// The bindings for language models, their batches, and their text.
#pragma once

#include "bindings.h"

namespace logos::python {

void bind_models(nb::module_& module);

}  // namespace logos::python
