// An error may suggest rewritten sentences, called offers, which the user sees after `try:`. This
// file checks them by compiling the program with each one.
#pragma once

#include "frontend/frontend.h"

namespace logos::frontend {

/// Returns `error` with only the offers that compile. If an offer is itself ambiguous, the offers
/// of that second error are tried in its place.
Error with_checked_offers(const Error& error, const Program& program,
                          const Environment& environment);

}  // namespace logos::frontend
