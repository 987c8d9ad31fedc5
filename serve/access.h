// Who may use the server.
#pragma once

#include <string>
#include <string_view>

namespace logos::serve {

/// Whether `host` is localhost, or an address that only this machine can reach. No name is looked
/// up.
bool is_loopback(const std::string& host);

/// A request's headers of these names. One that is missing is empty.
struct Caller {
  std::string host;
  std::string origin;
  std::string sec_fetch_site;
  std::string authorization;
};

/// Throws a Refusal for a request from a web page of another origin. Without a key, that includes
/// one to any name but a loopback address's: a page can point its own name at 127.0.0.1.
void check_origin(const Caller& caller, bool has_key);

/// Throws a Refusal unless the caller bears `key`, which is not empty.
void check_key(const Caller& caller, std::string_view key);

}  // namespace logos::serve
