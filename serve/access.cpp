#include "serve/access.h"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <strings.h>

#include "serve/refusal.h"

namespace logos::serve {
namespace {

bool equal_in_any_case(const std::string& left, const std::string& right) {
  return left.size() == right.size() && strcasecmp(left.c_str(), right.c_str()) == 0;
}

/// Of a Host header, such as `localhost:8000` or `[::1]:8000`.
std::string name_in(const std::string& host) {
  if (host.starts_with('[')) return host.substr(1, host.find(']') - 1);
  return host.substr(0, host.find(':'));
}

/// Its time depends only on the length of what was given.
bool matches_secret(std::string_view given, std::string_view secret) {
  volatile size_t difference = given.size() ^ secret.size();
  for (size_t at = 0; at < given.size(); ++at) {
    difference = difference | static_cast<uint8_t>(given[at] ^ secret[at % secret.size()]);
  }
  return difference == 0;
}

}  // namespace

bool is_loopback(const std::string& host) {
  in_addr version4{};
  in6_addr version6{};
  if (inet_pton(AF_INET, host.c_str(), &version4) == 1) return ntohl(version4.s_addr) >> 24 == 127;
  if (inet_pton(AF_INET6, host.c_str(), &version6) == 1) return IN6_IS_ADDR_LOOPBACK(&version6);
  return equal_in_any_case(host, "localhost");
}

void check_origin(const Caller& caller, bool has_key) {
  const bool is_own_origin = caller.origin.empty() ||
                             equal_in_any_case(caller.origin, "http://" + caller.host) ||
                             equal_in_any_case(caller.origin, "https://" + caller.host);
  // A browser sends no Origin for an image or a script, but says where the request comes from.
  if (!is_own_origin || caller.sec_fetch_site == "cross-site" ||
      caller.sec_fetch_site == "same-site") {
    throw Refusal(Status::Forbidden, "web pages of other origins may not use this server",
                  "forbidden_origin");
  }
  if (!has_key && !caller.host.empty() && !is_loopback(name_in(caller.host))) {
    throw Refusal(Status::Forbidden,
                  "the Host header must be localhost or a loopback address, unless the server "
                  "has an API key",
                  "forbidden_host");
  }
}

void check_key(const Caller& caller, std::string_view key) {
  const std::string scheme = "Bearer ";
  if (equal_in_any_case(caller.authorization.substr(0, scheme.size()), scheme) &&
      matches_secret(std::string_view(caller.authorization).substr(scheme.size()), key)) {
    return;
  }
  throw Refusal(Status::Unauthorized,
                "the API key is missing or wrong; send it as 'Authorization: Bearer KEY'",
                "invalid_api_key");
}

}  // namespace logos::serve
