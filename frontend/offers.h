// Keeps only those of a refusal's offers that compile, with the program's own names and shapes.
#pragma once

#include "frontend/frontend.h"

namespace logos::frontend {

/// An offer that is refused in its turn gives way to that refusal's offers.
Error with_checked_offers(const Error& error, const Program& program,
                          const Environment& environment);

}  // namespace logos::frontend
